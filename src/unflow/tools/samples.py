"""Inputs for a signature when there is no data: its warm-up requests, or made-up values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import UnsupportedError
from unflow.core.limits import check_tensor_size
from unflow.core.names import DEFAULT_SIGNATURE
from unflow.core.specs import RaggedTensor, SparseTensor, TensorSpec

if TYPE_CHECKING:
    from unflow.api import Signature
    from unflow.formats.schema import Message
    from unflow.ir.nodes import Function, Value

FREE_SIZE = 32
WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"
_MOST_WORDS = 1000


@dataclass
class Hint:
    """What the model does with an input."""

    bound: int | None = None  # it indexes an axis of this size
    words: list[bytes] = field(default_factory=list)  # it is looked up among these
    is_text: bool = False  # it is split into words


@dataclass(frozen=True)
class Style:
    free_size: int = FREE_SIZE
    positive: bool = False  # floats between 0 and 1, and integers that are 1
    rank: int | None = None  # of an input that declares none
    hints: Mapping[str, Hint] = field(default_factory=dict)


def random_feeds(signature: Signature, batch: int = 1, seed: int = 0, style: Style | None = None) -> dict[str, Any]:
    """Values that most models take: normal floats, integers that are 0 or 1, numerals, and records of those."""
    style, rng = style or Style(), np.random.default_rng(seed)
    required = {key: spec for key, spec in signature.inputs.items() if not spec.optional}
    feeds: dict[str, Any] = {}
    first_keys = {spec.tensor: key for key, spec in reversed(required.items()) if spec.tensor}
    for key, spec in required.items():
        if first_keys.get(spec.tensor, key) != key:  # two names for one tensor
            feeds[key] = feeds[first_keys[spec.tensor]]
            continue
        declared = (None,) * style.rank if spec.shape is None and style.rank is not None else spec.shape
        if declared is None or spec.kind == "composite":
            raise UnsupportedError(f"cannot make up a value for the input '{key}', which is {spec}")
        shape = [(style.free_size if axis else batch) if size is None else size for axis, size in enumerate(declared)]
        check_tensor_size(shape, 8)
        draw = _Draw(rng, style.positive, style.hints.get(key, Hint()))
        if spec.kind != "dense":
            feeds[key] = draw.sparse(spec, shape) if spec.kind == "sparse" else draw.ragged(spec, declared, shape)
            continue
        records = draw.records(signature, shape) if len(required) == 1 and spec.dtype == dtypes.STRING else None
        feeds[key] = draw.dense(spec.dtype, shape) if records is None else records
    return feeds


@dataclass
class _Draw:
    rng: np.random.Generator
    positive: bool
    hint: Hint

    def dense(self, dtype: DType, shape: Sequence[int]) -> Array:
        check_tensor_size(shape, 8)
        rng, bound = self.rng, self.hint.bound
        if dtype == dtypes.STRING:
            return np.array([self._string() for _ in range(math.prod(shape))], object).reshape(shape)
        if bound:
            return np.asarray(rng.integers(0, bound if dtype.itemsize > 2 else min(bound, 128), shape), dtype)
        if dtype == dtypes.BOOL or dtypes.is_integer(dtype):
            return np.asarray(rng.integers(int(self.positive), 256 if dtype == np.uint8 else 2, shape), dtype)
        values = rng.uniform(0.1, 0.9, shape) if self.positive else rng.standard_normal(shape)
        return np.asarray(values + 1j * rng.standard_normal(shape) if dtypes.is_complex(dtype) else values, dtype)

    def _string(self) -> bytes:
        rng, words = self.rng, self.hint.words
        return b" ".join(
            words[rng.integers(len(words))] if words and rng.random() < 0.8 else b"%d" % rng.integers(100)
            for _ in range(rng.integers(2, 9) if self.hint.is_text else 1)
        )

    def sparse(self, spec: TensorSpec, shape: Sequence[int]) -> SparseTensor:
        indices = np.argwhere(self.rng.random(shape) < 0.5)[:_MOST_WORDS]
        return SparseTensor(indices, self.dense(spec.dtype, [len(indices)]), np.array(shape, np.int64))

    def ragged(self, spec: TensorSpec, declared: Sequence[int | None], shape: Sequence[int]) -> RaggedTensor:
        rows, splits = shape[0], []
        for size, part in zip(declared[1:], spec.parts[1:]):
            lengths = self.rng.integers(1, 4, rows) if size is None else np.full(rows, size)
            splits.append(np.cumsum([0, *lengths], dtype=part.dtype))
            rows = int(splits[-1][-1])
        return RaggedTensor(self.dense(spec.dtype, [rows, *shape[len(spec.parts) :]]), tuple(splits))

    def records(self, signature: Signature, shape: Sequence[int]) -> Array | None:
        """Serialized tf.Example records, if the signature parses any."""
        from unflow.data.cells import Cells
        from unflow.data.examples import features_of, serialize

        rows, numbers = math.prod(shape), _Draw(self.rng, self.positive, Hint())
        columns = {}
        for feature in features_of(signature):
            draw = self if feature.dtype == dtypes.STRING else numbers
            sizes = [1 if size is None else size for size in feature.shape or ()]
            columns[feature] = Cells(draw.dense(feature.dtype, [rows, *sizes]))
        return serialize(columns, rows).reshape(shape) if columns else None


def find_hints(function: Function, keys: Sequence[str]) -> dict[str, Hint]:
    """Follows each input, named by `keys`, while it is only moved or is text, to the tables that it indexes."""
    from unflow.ir import primitives as p

    hints = {key: Hint() for key in keys}
    source: dict[Value, str] = dict(zip(function.parameters, keys))
    for node in function.walk():
        primitive = node.primitive
        if (key := next((source[value] for value in node.inputs if value in source), None)) is None:
            continue
        hint, is_moved = hints[key], isinstance(primitive, (p.Reshape, p.Transpose, p.Slice, p.Cast))
        if isinstance(primitive, p.CheckIndex):
            sizes = [size for size in (hint.bound, primitive.limit) if isinstance(size, int)]
            hint.bound = min(sizes, default=None)
        elif isinstance(primitive, p.Kernel):
            hint.is_text |= primitive.name.startswith("strings.split")
            for table in (value.const for value in node.inputs if value.dtype == dtypes.STRING):
                hint.words += [] if table is None or table.ndim != 1 else list(filter(_is_word, table[:_MOST_WORDS]))
        source.update((value, key) for value in node.outputs if is_moved or value.dtype == dtypes.STRING)
    return hints


def _is_word(text: bytes) -> bool:
    """Other engines take strings as text."""
    return text.isascii() and text.decode().isprintable()


def warm_up_feeds(signature: Signature, folder: Path) -> Iterator[dict[str, Array]]:
    """The requests for this signature among those that the model carries for TensorFlow Serving."""
    from unflow.formats import messages, schema, tensors
    from unflow.formats.tfrecord import read_records

    for record in read_records(folder / WARM_UP_FILE) if (folder / WARM_UP_FILE).is_file() else ():
        log = messages.parse(schema.message("tensorflow.serving.PredictionLog"), record, "a warm-up record")
        kind = log.WhichOneof("log_type")
        if kind not in ("predict_log", "classify_log", "regress_log", "multi_inference_log"):
            continue
        request = getattr(log, kind).request
        tasks = request.tasks if kind == "multi_inference_log" else [request]
        if signature.name not in [task.model_spec.signature_name or DEFAULT_SIGNATURE for task in tasks]:
            continue
        if kind == "predict_log":
            yield {key: tensors.to_array(tensor) for key, tensor in request.inputs.items()}
        else:
            yield {"inputs": _examples(request.input)}


def _examples(given: Message) -> Array:
    """Messages merge when they are joined, and the later one wins."""
    shared = given.example_list_with_context
    examples = [*given.example_list.examples, *shared.examples]
    return np.array([shared.context.SerializeToString() + each.SerializeToString() for each in examples], object)
