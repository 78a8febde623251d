"""Message classes for the `.proto` files of this folder: `schema.GraphDef`, or `message("tensorflow.GraphDef")`.

They live in a private descriptor pool, so that unflow and TensorFlow can share a process.
After editing a `.proto` file, run `scripts/compile_schema.py`.
"""

import threading
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

type Message = Any
DESCRIPTORS = Path(__file__).with_name("descriptors.binpb")


def _pool() -> Any:
    private = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS.read_bytes()).file:
        private.Add(file)
    return private


# Threads must share one pool, and one class for each message: those of another are not accepted as fields.
POOL = _pool()
_making_class = threading.Lock()


@cache
def message(full_name: str) -> Any:
    with _making_class:
        return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))


def __getattr__(name: str) -> Any:
    try:
        return message(f"tensorflow.{name}")
    except KeyError:
        raise AttributeError(name) from None
