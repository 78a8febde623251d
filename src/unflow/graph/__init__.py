"""TensorFlow graphs as they are in the file: nodes, functions and op signatures, with no shape rules."""

from unflow.graph.attrs import FunctionRef
from unflow.graph.graph import Graph
from unflow.graph.library import Function, Library
from unflow.graph.node import Node, Tensor
from unflow.graph.signature import Argument, Attribute, OpSignature

__all__ = ["Argument", "Attribute", "Function", "FunctionRef", "Graph", "Library", "Node", "OpSignature", "Tensor"]
