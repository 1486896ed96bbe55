"""Run the benchmarks on one thread, then on all: `python benchmarks/run.py [--quick] [NAME ...]`.

Quick mode takes a minute or two: it runs the peer comparisons only, on one thread and small sizes.
"""

import importlib
import os
import subprocess
import sys

PEER_BENCHMARKS = ("gaussian", "families", "paper", "grouped", "smooths")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")

is_quick, names = "--quick" in sys.argv, [name for name in sys.argv[1:] if name != "--quick"]
if "BENCHMARK_THREADS" in os.environ:
    for name in names or PEER_BENCHMARKS + ("budgets", "features") * (not is_quick):
        importlib.import_module(name).run_benchmark(int(os.environ["BENCHMARK_THREADS"]))
else:
    # The libraries read their thread counts at start-up, so each count needs a new process.
    for thread_count in sorted({1, 1 if is_quick else os.cpu_count()}):
        print(f"\n=== {thread_count} thread(s) ===", flush=True)
        environment = dict.fromkeys(("BENCHMARK_THREADS", *THREAD_VARIABLES), str(thread_count))
        environment["BENCHMARK_QUICK"] = "1" * is_quick
        subprocess.run([sys.executable, *sys.argv], env=os.environ | environment, check=True)
