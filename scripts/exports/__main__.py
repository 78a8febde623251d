"""Export every Keras layer, keras.applications and TensorFlow's public functions, and check unflow on each.

    python -m scripts.exports                      # everything; it takes many minutes
    python -m scripts.exports tf.image keras3.LSTM  # the subjects whose names start so

Each line names a subject that does not simply pass. The status is 1 if any is wrong or fails.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--backends", default="numpy,native")
    parser.add_argument("--all", action="store_true", help="also list the subjects that pass")
    args = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from scripts.exports import applications, functions, layers
    from scripts.exports.checking import FAULTS, check

    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["UNFLOW_CACHE_DIR"] = cache
        for name, make in (functions.subjects() | layers.subjects() | applications.subjects()).items():
            if name.startswith(tuple(args.prefixes)):
                verdict, detail = check(make, args.backends.split(","))
                counts[verdict] += 1
                if detail or args.all:
                    print(f"{verdict:10} {name}: {' '.join(detail.split())[:300]}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return int(any(counts[verdict] for verdict in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
