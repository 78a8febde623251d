"""Models that hand back what they are given, so that a test sees exactly what was read."""

import json

import pytest
from click.testing import CliRunner

from unflow.cli import cli


@pytest.fixture(scope="session")
def mirror(tmp_path_factory):
    import tensorflow as tf

    def echo(**specs):
        named = {name: tf.TensorSpec(shape, dtype, name) for name, (dtype, shape) in specs.items()}
        function = tf.function(lambda **inputs: {name.upper(): tf.identity(x) for name, x in inputs.items()})
        return function.get_concrete_function(**named)

    def parse(examples):
        features = {
            "age": tf.io.FixedLenFeature([], tf.int64),
            "city": tf.io.FixedLenFeature([1], tf.string, ["nowhere"]),
            "point": tf.io.FixedLenFeature([2], tf.float32, [7.0, 8.0]),
            "tags": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
        }
        parsed = tf.io.parse_example(examples, features)
        parsed["tags"] = tf.reduce_sum(tf.cast(parsed["tags"] != "", tf.int32), axis=1)
        return {name.upper(): value for name, value in parsed.items()}

    def trace(function, *specs):
        return tf.function(function).get_concrete_function(*specs)

    vector = tf.TensorSpec([None, 3], tf.float32, "x")
    signatures = {
        "serving_default": echo(city=(tf.string, [None, 1]), age=(tf.int64, [None]), score=(tf.float32, [None, 1])),
        "vector": echo(x=(tf.float32, [None, 3])),
        "pairs": echo(x=(tf.float32, [2, 3])),
        "scalars": echo(a=(tf.float32, []), b=(tf.bool, [])),
        "scaled": echo(x=(tf.float32, [None, 3]), rate=(tf.float32, [])),
        "ids": echo(ids=(tf.int32, [None, None])),
        "text": echo(text=(tf.string, [None])),
        "image": echo(image=(tf.float32, [None, 4, 6, 3])),
        "any_image": echo(image=(tf.uint8, [None, None, 3])),
        "sound": echo(sound=(tf.float32, [None, 6])),
        "waveform": echo(sound=(tf.float32, [None])),
        "examples": trace(parse, tf.TensorSpec([None], tf.string, "examples")),
        "total": trace(lambda x: {"total": tf.reduce_sum(x)}, vector),
        "pick": trace(lambda i: {"y": tf.gather([5, 6], i)}, tf.TensorSpec([None], tf.int32, "i")),
    }
    path = tmp_path_factory.mktemp("mirror")
    tf.saved_model.save(tf.Module(), str(path), signatures=signatures)
    return path


class Runner:
    def __init__(self, model, folder):
        self.model, self.folder = model, folder

    def invoke(self, name, content, *options):
        """Runs on a file of this name and content; `-` is standard input, and None a file that is there."""
        content = content.encode() if isinstance(content, str) else content
        if name != "-" and content is not None:
            (self.folder / name).write_bytes(content)
        arguments = ["run", self.model, name if name == "-" else self.folder / name, "--backend", "numpy", *options]
        return CliRunner().invoke(cli, list(map(str, arguments)), input=content, catch_exceptions=False)

    def __call__(self, *arguments):
        result = self.invoke(*arguments)
        assert result.exit_code == 0, result.stderr
        return [json.loads(line) for line in result.stdout_bytes.splitlines()]

    def error(self, *arguments):
        result = self.invoke(*arguments)
        assert result.exit_code in (1, 2), result.stdout
        return result.stderr


@pytest.fixture
def run(mirror, tmp_path):
    return Runner(mirror, tmp_path)
