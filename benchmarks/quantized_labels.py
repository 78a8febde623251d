"""How often a quantized text classifier gives the float model's label.

    python benchmarks/quantized_labels.py FLOAT_MODEL QUANTIZED_MODEL vocab.txt SENTENCES.txt

The models take `ids` and `mask`. The sentences come one to a line. It needs the `tokenizers` package.
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import BertWordPieceTokenizer

import unflow


def main(exact: str, quantized: str, vocabulary: str, sentences: str) -> None:
    models = [unflow.load(path) for path in (exact, quantized)]
    encoded = BertWordPieceTokenizer(vocabulary).encode_batch(Path(sentences).read_text().splitlines())
    same = 0
    for sentence in encoded:
        ids = np.array([sentence.ids], np.int32)
        first, second = (model(ids=ids, mask=np.ones_like(ids))["y"].argmax() for model in models)
        same += first == second
    print(f"the same label on {same} of {len(encoded)} sentences ({same / len(encoded):.1%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
