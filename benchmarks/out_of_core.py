"""Time a Dask fit of eight smooths on Parquet, with two 1 GB workers: `out_of_core.py [ROWS]`.

The REML fit runs twice, and one worker is killed midway through the second run. Dask fits of the
first two million rows are then compared with in-memory fits that use the same knots.
"""

import os
import signal
import sys
import tempfile
import threading
import time

import dask.dataframe as dd
import numpy as np
from common import COVARIATES, build_smooth_formula, print_table, simulate_additive_data
from distributed import Client, LocalCluster

import multipen as mp

PARTITION_ROW_COUNT = 500_000


def write_partition(directory, index):
    data, truth = simulate_additive_data(PARTITION_ROW_COUNT, index)
    is_event = np.random.default_rng([index, 1]).logistic(size=PARTITION_ROW_COUNT) < truth
    data.assign(won=is_event, fold=np.arange(PARTITION_ROW_COUNT) % 5).to_parquet(
        f"{directory}/{index:04}.parquet"
    )


def read_peak_rss_mb():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1e3


def measure_fit(client, label, data, family="gaussian", **options):
    """Return a table row of times and peak memory, and the results."""
    formula = build_smooth_formula("cr")
    if family != "gaussian":
        formula = "won" + formula.removeprefix("y")
    start_time = time.perf_counter()
    model = mp.gam(formula, data, family)
    build_end_time = time.perf_counter()
    results = model.fit(**options)
    row = {
        "work": label,
        "rows": results.nobs,
        "gam() s": build_end_time - start_time,
        "fit() s": time.perf_counter() - build_end_time,
        "worker MB": max(client.run(read_peak_rss_mb).values()),
        "client MB": read_peak_rss_mb(),
    }
    print(row, flush=True)
    return row, results


def compute_max_difference(results, other_results):
    """Return the maximum absolute difference between two fits' predictions on new rows."""
    new_data = simulate_additive_data(1000, 10**6)[0]
    return (results.predict(new_data) - other_results.predict(new_data)).abs().max()


def main(row_count):
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        Client(cluster) as client,
    ):
        for index in range(row_count // PARTITION_ROW_COUNT):
            write_partition(directory, index)
        data = dd.read_parquet(directory)
        row, baseline_results = measure_fit(client, "REML", data)
        worker_pid = next(iter(client.run(os.getpid).values()))
        delay = row["gam() s"] + row["fit() s"] / 2
        threading.Timer(delay, os.kill, (worker_pid, signal.SIGKILL)).start()
        recovery_row, recovery_results = measure_fit(client, "REML, a worker killed", data)
        assert worker_pid not in client.run(os.getpid).values()
        rows = [
            row,
            recovery_row | {"gap": compute_max_difference(baseline_results, recovery_results)},
            measure_fit(client, "10-fold CV", data, folds=10)[0],
        ]

        subset = dd.read_parquet([f"{directory}/{index:04}.parquet" for index in range(4)])
        dask_fits = []
        for family, options in (
            ("gaussian", {}),
            ("gaussian", {"folds": "fold"}),
            ("binomial", {}),
        ):
            row, results = measure_fit(client, f"{family} {options}", subset, family, **options)
            dask_fits.append((row, results, options))
        local_data = subset.compute(scheduler="synchronous")
        for row, results, options in dask_fits:
            knots = {name: results.model.knots[f"s({name})"] for name in COVARIATES}
            local_model = mp.gam(results.formula, local_data, results.family, knots=knots)
            local_results = local_model.fit(**options)
            rows.append(row | {"gap": compute_max_difference(results, local_results)})
    print_table("Out of core", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000_000)
