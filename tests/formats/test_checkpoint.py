import random
import struct

import cramjam
import numpy as np
import pytest
import tensorflow as tf

from unflow.core.errors import InvalidModelError, UnflowError
from unflow.formats import table
from unflow.formats.checkpoint import Checkpoint, write_checkpoint
from unflow.formats.tensors import varint

v1 = tf.compat.v1
VALUES = {
    "floats": np.arange(600, dtype="float32").reshape(200, 3),
    "half": np.float16([1.5, -2]),
    "flag": np.array(True),
    "empty": np.zeros((0, 3), "int64"),
    "words": np.array([[b"", b"a\0"], [b"\xff" * 200, b"d"]], object),
}


def assert_holds(checkpoint, values):
    assert set(checkpoint.keys()) == set(values)
    for name, want in values.items():
        np.testing.assert_array_equal(checkpoint.read(name), want, strict=True)


@pytest.mark.parametrize(("version", "sharded"), [(2, False), (2, True), (1, False)])
def test_reads_what_tensorflow_saves(version, sharded, tmp_path):
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        for index, (name, value) in enumerate(VALUES.items()):
            parts = v1.fixed_size_partitioner(3) if name == "floats" else None
            with tf.device(f"/cpu:{index % 2}"):
                v1.get_variable(name, initializer=tf.constant(value), partitioner=parts)
        session.run(v1.global_variables_initializer())
        v1.train.Saver(write_version=version, sharded=sharded).save(session, str(tmp_path / "ckpt"))
    assert len(list(tmp_path.glob("ckpt.data-*"))) == (version - 1) * (1 + sharded)
    assert_holds(Checkpoint(tmp_path / "ckpt"), VALUES)


def test_tensorflow_reads_what_is_written(tmp_path):
    write_checkpoint(tmp_path / "ckpt", VALUES)
    reader = tf.train.load_checkpoint(str(tmp_path / "ckpt"))
    for name, want in VALUES.items():
        np.testing.assert_array_equal(reader.get_tensor(name), want)


def test_reads_a_compressed_block():
    def sealed(block, compression):
        return block + struct.pack("<BI", compression, table.checksum(block, bytes([compression])))

    def block(key, value):
        return bytes([0, len(key), len(value)]) + key + value + struct.pack("<II", 0, 1)

    data = bytes(cramjam.snappy.compress_raw(block(b"key", b"v" * 100)))
    index = block(b"key", varint(0) + varint(len(data)))
    handles = bytes(2) + varint(len(data) + 5) + varint(len(index))
    footer = handles.ljust(40, b"\0") + table.write_table({b"": b""})[-8:]
    assert table.read_table(sealed(data, 1) + sealed(index, 0) + footer) == {b"key": b"v" * 100}


def test_a_changed_weight_is_noticed(tmp_path):
    write_checkpoint(tmp_path / "ckpt", VALUES)
    shard = next(tmp_path.glob("*.data-*"))
    shard.write_bytes(b"\1" + shard.read_bytes()[1:])
    with pytest.raises(InvalidModelError, match=r"'floats'.*checksum"):
        Checkpoint(tmp_path / "ckpt").read("floats")


@pytest.mark.parametrize("pattern", ["*.index", "*.data-*"])
def test_damage_gives_the_right_values_or_a_clear_error(pattern, tmp_path):
    write_checkpoint(tmp_path / "ckpt", VALUES)
    file, choices = next(tmp_path.glob(pattern)), random.Random(0)
    intact, refused = file.read_bytes(), 0
    for attempt in range(200):
        at = choices.randrange(len(intact))
        file.write_bytes(intact[:at] + (choices.randbytes(1) + intact[at + 1 :] if attempt % 2 else b""))
        try:
            assert_holds(Checkpoint(tmp_path / "ckpt"), VALUES)
        except UnflowError:
            refused += 1
    assert refused > 150
