"""Compare random graphs with TensorFlow, and print the smallest form of each that fails.

python -m tests.random_graphs.run 0 10000 --backends numpy,native
"""

import argparse
import gc
import multiprocessing
import os
import sys
import traceback

PATIENCE = 120  # seconds for one graph
SHIFT = 2000  # graphs for one worker, since TensorFlow keeps every kernel that it has run


def work(seeds, backends, pipe):
    """Sends what it is about to do, so that a crash can be put down to TensorFlow or to unflow."""
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
    from tests.random_graphs.steps import draw

    gc.freeze()
    gc.set_threshold(50_000)
    for seed in seeds:
        pipe.send((seed, "drawing", ""))
        graph, evaluation = draw(seed)
        pipe.send((seed, "checking", str(graph)))
        try:
            graph.check(backends, evaluation)
        except Exception:
            graph = graph.shrunk(backends)
            report = "".join(traceback.format_exception(sys.exception(), limit=-2))
            pipe.send((seed, "failed", f"{report}{graph}"))
        else:
            pipe.send((seed, "agreed", ""))


def outcomes(seeds, backends):
    """Each seed's verdict. A worker that dies or hangs is replaced."""
    context = multiprocessing.get_context("spawn")
    while seeds:
        last = seeds[:SHIFT][-1]
        pipe, far_end = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(seeds[:SHIFT], backends, far_end), daemon=True)
        worker.start()
        far_end.close()
        stage, text = "drawing", ""
        try:
            while last in seeds and pipe.poll(PATIENCE):
                seed, stage, text = pipe.recv()
                if stage in ("failed", "agreed"):
                    yield seed, stage, text
                    seeds = seeds[1:]
        except EOFError:
            pass
        worker.kill()
        if last in seeds:
            yield seeds[0], "crashed" if stage == "checking" else "crashed TensorFlow", text
            seeds = seeds[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument("--backends", default="numpy,native")
    args = parser.parse_args()
    counts = {}
    for seed, verdict, text in outcomes(range(args.first, args.stop), args.backends.split(",")):
        counts[verdict] = counts.get(verdict, 0) + 1
        if verdict != "agreed":
            print(f"=== seed {seed} {verdict}\n{text}", flush=True)
        if (seed + 1) % 100 == 0 or seed + 1 == args.stop:
            print(f"seeds {args.first} to {seed}: {counts}", flush=True)
    return int("failed" in counts or "crashed" in counts)


if __name__ == "__main__":
    sys.exit(main())
