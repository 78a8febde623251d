"""Damage models at random, and check that each copy gives a result or an UnflowError: no crash and no hang.

    python scripts/corrupt_models.py MODEL... [--count 2000] [--first SEED] [--backend native]

Each case runs in a process of its own, under a cap on memory and time. Its seed reproduces it.
"""

import argparse
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import unflow
from unflow.core import dtypes
from unflow.formats import messages, schema
from unflow.formats.locate import locate
from unflow.formats.table import read_table

SECONDS = 60
MEMORY = 8 << 30
NUMBERS = [0, 1, -1, -2, 2, 3, 7, 20, 1000, 2**31 - 1, -(2**31), 2**40, 2**62]
KINDS = {"saved_model": schema.SavedModel, "graph_def": schema.GraphDef, "meta_graph": schema.MetaGraphDef}


def damage(model: Path, rng: random.Random) -> str:
    """Change one of the model's files, and say how."""
    location = locate(model)
    shards = [file for file in location.files if ".data-" in file.name and file.stat().st_size]
    how = rng.choices(["bytes", "field", "weight", "other file"], [3, 5, bool(shards), len(location.files) > 1])[0]
    if how == "field":
        root = messages.read(KINDS[location.kind], location.graph_file)
        change_field(root, rng)
        location.graph_file.write_bytes(root.SerializeToString())
    elif how == "weight":
        flip_weight(location.checkpoint, rng)
    else:
        change_bytes(location.graph_file if how == "bytes" else rng.choice(location.files[1:]), rng)
    return how


def change_bytes(file: Path, rng: random.Random) -> None:
    data = bytearray(file.read_bytes() or b"\0")
    at, length = rng.randrange(len(data)), rng.choice([1, 4, 64])
    match rng.choice(["flip"] * 6 + ["truncate", "overwrite", "cut", "repeat", "delete"]):
        case "flip":
            data[at] ^= 1 << rng.randrange(8)
        case "truncate":
            del data[at:]
        case "overwrite":
            data[at : at + length] = rng.randbytes(length)
        case "cut":
            del data[at : at + length]
        case "repeat":
            data[at:at] = data[at : at + length]
        case "delete":
            return file.unlink()
    file.write_bytes(data)


def flip_weight(prefix: Path, rng: random.Random) -> None:
    table = read_table(Path(f"{prefix}.index").read_bytes())
    entries = [schema.BundleEntryProto.FromString(item) for key, item in table.items() if key and key[:1] != b"_"]
    entry = rng.choice([entry for entry in entries if entry.size] or [schema.BundleEntryProto(size=1)])
    (shard,) = prefix.parent.glob(f"{prefix.name}.data-{entry.shard_id:05}-*")
    data = bytearray(shard.read_bytes())
    data[entry.offset + rng.randrange(entry.size)] ^= 1 << rng.randrange(8)
    shard.write_bytes(data)


def change_field(root: object, rng: random.Random) -> None:
    """Most random bytes only break the parse. This leaves a well-formed message that contradicts itself."""
    places = list(fields_of(root))
    message, field = rng.choice(places)
    value = getattr(message, field.name)
    if field.message_type or rng.random() < 0.1:
        return message.ClearField(field.name)
    alike = rng.choice([getattr(other, field.name) for other, same in places if same is field])
    is_list = not isinstance(value, str | bytes | int | float)
    new = rng.choice(list(alike)) if is_list else alike
    if isinstance(new, bool):
        new = not new
    elif isinstance(new, bytes):
        new = rng.choice([new, bytes([rng.choice([0, 2, 127, 255])]) * len(value) if not is_list else b""])
    elif isinstance(new, int):
        new = rng.randrange(24) if field.enum_type else rng.choice(NUMBERS)
    try:
        if is_list:
            value[rng.randrange(len(value))] = new
        else:
            setattr(message, field.name, new)
    except ValueError:  # out of the field's range
        message.ClearField(field.name)


def fields_of(message: object) -> Iterator[tuple[object, object]]:
    for field, value in message.ListFields():
        if field.name in ("meta_info_def", "experimental_debug_info", "collection_def"):
            continue
        yield message, field
        if field.message_type:
            if hasattr(value, "keys"):
                children = [value[key] for key in sorted(value) if not str(key).startswith("_")]
            else:
                children = [value] if hasattr(value, "ListFields") else value
            for child in children:
                yield from fields_of(child) if hasattr(child, "ListFields") else ()


def call(model: Path, backend: str) -> list[object]:
    """The results of every signature on blank inputs; an error if all of them fail."""
    results, failure = [], None
    for signature in unflow.load(model, backend=backend, threads=1).signatures.values():
        shapes = {
            name: [2 if dim is None else dim for dim in spec.shape or ()] for name, spec in signature.inputs.items()
        }
        if all(np.prod(shape, dtype=float) < 1e7 and max(shape, default=0) < 1e7 for shape in shapes.values()):
            try:
                feeds = {name: dtypes.zeros(tuple(shapes[name]), spec.dtype) for name, spec in signature.inputs.items()}
                results.append(signature.run(feeds, timeout=5))
            except unflow.UnflowError as error:
                failure = error
    if failure and not results:
        raise failure
    return results


def try_case(model: Path, seed: int, backend: str, scratch: Path) -> str:
    location = locate(model)
    for file in location.files:
        (scratch / file.relative_to(location.folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, scratch / file.relative_to(location.folder))
    copy = scratch / location.graph_file.name
    how = damage(copy, random.Random(seed))
    try:
        call(copy, backend)
    except unflow.UnflowError:
        return "error"
    assert how != "weight", "a flipped bit in a weight went unnoticed"
    return "result"


def isolated(model: Path, seed: int, backend: str) -> str:
    outcomes = ["result", "error", "FAULT"]
    with tempfile.TemporaryDirectory() as scratch:
        if (child := os.fork()) == 0:
            outcome = "FAULT"
            try:
                signal.alarm(SECONDS)
                resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
                os.environ["UNFLOW_CACHE_DIR"] = f"{scratch}/cache"
                outcome = try_case(model, seed, backend, Path(scratch, "model"))
            except BaseException:
                print(f"seed {seed}, {model}:\n{traceback.format_exc(-3)}", flush=True)
            finally:
                os._exit(outcomes.index(outcome))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        print(f"seed {seed}, {model}: {signal.Signals(-status).name}", flush=True)
    return outcomes[status] if status >= 0 else "FAULT"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--backend", default="native")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:  # one call here imports the compiler for all the cases
        os.environ["UNFLOW_CACHE_DIR"] = cache
        call(Path(__file__).parents[1] / "examples/wine/model", options.backend)
    seeds = range(options.first, options.first + options.count)
    counts = Counter(isolated(options.models[seed % len(options.models)], seed, options.backend) for seed in seeds)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    sys.exit(bool(counts["FAULT"]))


if __name__ == "__main__":
    main()
