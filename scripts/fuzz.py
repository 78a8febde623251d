"""Fuzz one of unflow's own parsers. Any exception but an UnflowError is a finding; keep it in tests/test_bad_files.py.

pip install atheris
python scripts/fuzz.py table|tfrecord|example|request|csv|json|npy -max_total_time=60
"""

import io
import logging
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from unflow import UnflowError
from unflow.core import dtypes
from unflow.core.specs import TensorSpec
from unflow.data import read_batches, tensor_json
from unflow.formats import schema, table, tfrecord
from unflow.formats.checkpoint import Checkpoint, write_checkpoint
from unflow.kernels import examples as example_kernels
from unflow.serve import json_reading

INPUTS = [
    {"a": TensorSpec(dtypes.STRING, (None, 1)), "b": TensorSpec(dtypes.INT8, (None,))},
    {"a": TensorSpec(dtypes.FLOAT32, (None, 2))},
    {"a": TensorSpec(dtypes.UINT64, None), "b": TensorSpec(dtypes.BOOL, (), optional=True)},
    {"a": TensorSpec(dtypes.STRING, (None, None)), "b": TensorSpec(dtypes.FLOAT16, (None, None))},
]


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def fuzz_table(data: bytes) -> None:
    """Checksums would stop nearly every input, so the data also goes in as a block that has the right one."""
    with suppress(UnflowError):
        table.read_table(data)
    prefix = Path(scratch().name, "checkpoint")
    Path(f"{prefix}.index").write_bytes(table.write_table({b"": b""} | dict(sorted(table._entries(data)))))
    checkpoint = Checkpoint(prefix)
    for name in checkpoint.keys():  # noqa: SIM118
        with suppress(UnflowError):
            checkpoint.read(name)


def fuzz_tfrecord(data: bytes) -> None:
    path, length = Path(scratch().name, "records"), data[:8].ljust(8, b"\0")
    for content in (data, length + struct.pack("<I", table.checksum(length)) + data[8:]):
        path.write_bytes(content)
        with suppress(UnflowError):
            list(tfrecord.read_records(path))


def fuzz_example(data: bytes) -> None:
    records = np.array([data], object)
    for key, dtype in ((b"a", dtypes.STRING), (b"b", dtypes.INT64), (b"c", dtypes.FLOAT32)):
        with suppress(UnflowError):
            example_kernels.fixed(records, dtypes.zeros((2,), dtype), keys=(key,), sizes=(2,))
        with suppress(UnflowError):
            example_kernels.listed(records, keys=(key,), types=(dtype,))
        with suppress(UnflowError):
            example_kernels.sequences(records, np.array([True]), keys=(key,), types=(dtype,))


def fuzz_request(data: bytes) -> None:
    for body in (data, data + b" " * json_reading._LARGE):  # a large body takes another parser
        for inputs in INPUTS:
            with suppress(UnflowError):
                tensor_json.request_feeds(json_reading.parse_object(body, arrays=True), inputs)
    json_reading.examples_request(json_reading.parse_object(data))


def fuzz_file(suffix: str) -> Callable[[bytes], None]:
    def read(data: bytes) -> None:
        (path := Path(scratch().name, f"data.{suffix}")).write_bytes(data)
        for inputs in INPUTS:
            with suppress(UnflowError):
                list(read_batches(SimpleNamespace(name="serving_default", inputs=inputs, outputs={}), path))

    return read


TARGETS = {"table": fuzz_table, "tfrecord": fuzz_tfrecord, "example": fuzz_example, "request": fuzz_request}
TARGETS |= {suffix: fuzz_file(suffix) for suffix in ("csv", "json", "npy")}


def seeds(target: str) -> list[bytes]:
    if target == "table":
        prefix = Path(scratch().name, "checkpoint")
        write_checkpoint(prefix, {"a": np.ones((2, 2), np.float32), "b": np.array([b"x", b"yz"], object)})
        return [Path(f"{prefix}.index").read_bytes(), next(_blocks(Path(f"{prefix}.index").read_bytes()))]
    features = {"a": {"bytes_list": {"value": [b"x"]}}, "b": {"int64_list": {"value": [-1, 300]}}}
    features["c"] = {"float_list": {"value": [1.0, 2.0]}}
    lists = {"feature_list": {key: {"feature": [feature]} for key, feature in features.items()}}
    record = schema.SequenceExample(context={"feature": features}, feature_lists=lists).SerializeToString()
    bodies = [
        b'{"instances": [{"a": [{"b64": "eA=="}], "b": 1}, {"a": ["y"], "b": null}]}',
        b'{"inputs": {"a": [[1.5, 2e3], [NaN, 4]], "b": true}, "signature_name": ""}',
        b'{"context": {"a": 1}, "examples": [{"b": [1.0], "c": "x"}]}',
        b'{"a": [1, 2], "b": "1"}\n[3, 4]\n',
    ]
    np.save(array := io.BytesIO(), np.ones((2, 2), np.float32))
    tables = [b'Title\n\na,b\n"x,""y",1\n,\n', b"sep=;\nc;d\n1,5;1.234,5\n", b'a\tb\n"[1, 2]"\t1 2\n', b"1,2\n3,4\n"]
    return {"request": bodies, "json": bodies, "csv": tables, "npy": [array.getvalue()]}.get(target, [record])


def _blocks(data: bytes) -> Iterator[bytes]:
    """The first block of a table, found by its checksum."""
    for size in range(len(data) - 5):
        if data[size + 1 : size + 5] == struct.pack("<I", table.checksum(data[: size + 1])):
            yield data[:size]


def main() -> None:
    import atheris

    target = sys.argv.pop(1)

    def run(data: bytes) -> None:
        with suppress(UnflowError):
            TARGETS[target](data)

    logging.disable()
    corpus = Path(scratch().name, "corpus")
    corpus.mkdir()
    for index, seed in enumerate(seeds(target)):
        (corpus / str(index)).write_bytes(seed)
        run(seed)  # imports what the target needs
    for name, module in list(sys.modules.items()):
        if name.startswith(("unflow.data", "unflow.formats", "unflow.kernels.example", json_reading.__name__)):
            own = [value for value in vars(module).values() if getattr(value, "__module__", None) == name]
            for value in own:
                for function in vars(value).values() if isinstance(value, type) else [value]:
                    if isinstance(function, type(main)) and function.__code__.co_filename == module.__file__:
                        atheris.instrument_func(function)
    atheris.Setup([*sys.argv, "-timeout=10", "-max_len=600", str(corpus)], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
