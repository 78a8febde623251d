"""TensorFlow as an engine to compare with. It runs in a process of its own."""

import importlib.util
import json
import subprocess
import sys
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.core.specs import SignatureSpec
from unflow.formats import schema, tensors
from unflow.graph.source import Source
from unflow.tools.agreement import Tensors, flat_specs
from unflow.tools.runners import Runner

WORKER = Path(__file__).with_name("tensorflow_worker.py.txt")


@contextmanager
def in_tensorflow(source: Source, spec: SignatureSpec) -> Iterator[Runner]:
    if importlib.util.find_spec("tensorflow") is None:
        raise UnsupportedError("TensorFlow is not installed; to compare with it, run: pip install tensorflow")
    inputs, outputs = flat_specs(spec.inputs), flat_specs(spec.outputs)
    model = {
        "kind": source.location.kind,
        "file": str(source.location.graph_file.absolute()),
        "checkpoint": source.checkpoint and str(source.checkpoint.absolute()),
        "tags": source.tags,
        "init_ops": source.init_ops,
        "fetches": [output.tensor for output in outputs.values()],
    }
    pipe = subprocess.PIPE
    with tempfile.TemporaryFile() as log:
        worker = subprocess.Popen([sys.executable, "-P", WORKER], stdin=pipe, stdout=pipe, stderr=log, text=True)
        requests, answers = worker.stdin, worker.stdout
        assert requests is not None and answers is not None
        print(json.dumps(model), file=requests)

        def call(feeds: Tensors) -> Tensors:
            protos = {inputs[name].tensor: tensors.from_array(value) for name, value in (spec.defaults | feeds).items()}
            request = {name: b64encode(proto.SerializeToString()).decode() for name, proto in protos.items()}
            with suppress(BrokenPipeError):
                print(json.dumps(request), file=requests, flush=True)
            if not (line := answers.readline()):
                log.seek(0)
                last = log.read().decode(errors="replace").splitlines()[-3:]
                raise UnsupportedError(f"TensorFlow stopped with status {worker.wait()}").add_context(*last)
            answer = json.loads(line)
            if "error" in answer:
                raise InvalidArgumentError(f"TensorFlow says: {answer['error']}")
            results = (schema.TensorProto.FromString(b64decode(text)) for text in answer["results"])
            return dict(zip(outputs, map(tensors.to_array, results)))

        try:
            yield Runner(inputs, outputs, call)
        finally:
            worker.kill()
            with suppress(BrokenPipeError):
                worker.communicate()
