"""Names the files that people take for a SavedModel, with the step that gives one."""

from pathlib import Path

from unflow.core.errors import InvalidModelError

HEAD_BYTES = 512
_EXPORT = "in Python with TensorFlow, run keras.models.load_model({name!r}).export('saved_model')"
_KERAS = "a Keras model, whose layers are Python code; " + _EXPORT
_WEIGHTS = "build the model in TensorFlow, load the weights into it, and call tf.saved_model.save(model, 'saved_model')"
_CHECKPOINT = "a checkpoint, which has weights but no graph; " + _WEIGHTS
_BY_SUFFIX = {
    ".weights.h5": "a file of Keras weights, without a graph; " + _WEIGHTS,
    ".h5": _KERAS,
    ".hdf5": _KERAS,
    ".keras": _KERAS,
    ".tflite": "a TensorFlow Lite model; use the SavedModel that it was converted from",
    ".onnx": "an ONNX model; run it with ONNX Runtime, or use the SavedModel that it was converted from",
    ".index": _CHECKPOINT,
    ".ckpt": _CHECKPOINT,
}
_LFS = "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"


def refuse_pointer(path: Path, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise _named(path, _LFS)


def refuse_file(path: Path, head: bytes = b"") -> None:
    """Raise if the file's first bytes, or else its name, show it to be something other than a graph."""
    refuse_pointer(path, head)
    name = path.name.lower()
    if head.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")):
        raise _named(path, "a web page; download the model itself")
    suffix = ".tflite" if head[4:8] == b"TFL3" else next((each for each in _BY_SUFFIX if name.endswith(each)), None)
    if suffix is None and head.startswith(b"\x89HDF"):
        suffix = ".h5"
    if suffix is None and (".data-0" in name or name == "checkpoint"):
        suffix = ".index"
    if suffix is not None:
        raise _named(path, _BY_SUFFIX[suffix])


def refuse_folder(folder: Path, files: list[Path]) -> None:
    if {"config.json", "model.weights.h5"} <= {file.name for file in files}:
        raise _named(folder, _KERAS)
    for file in files:
        refuse_file(file)


def _named(path: Path, what: str) -> InvalidModelError:
    return InvalidModelError(f"{path} is {what.format(name=path.name)}")
