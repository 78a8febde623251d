"""Files of rows in, files of predictions out.

A reader turns a file into tables, `matching` says which columns feed which input, `cells` gives them the input's type,
`batches` cuts them to size, `scoring` calls the model and `writers` saves the results.
"""

from unflow.data.batches import Batch, read_batches

__all__ = ["Batch", "read_batches"]
