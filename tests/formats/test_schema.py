import subprocess
import sys

FIRST_USE_ON_THREADS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from unflow.formats import schema

sys.setswitchinterval(1e-6)
together = threading.Barrier(8)
def look_up(_):
    together.wait()
    return schema.TensorProto
print(len(set(ThreadPoolExecutor(8).map(look_up, range(8)))))
"""


def test_threads_that_start_together_get_the_same_class():
    assert subprocess.check_output([sys.executable, "-c", FIRST_USE_ON_THREADS], text=True).strip() == "1"
