"""Fit a model to Parquet files without loading them all at once. It needs the `dask` extra.

The data are simulated. For more rows, increase `FILE_COUNT`: a worker holds one or two files.
"""

import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import multipen as mp

FILE_COUNT, ROWS_PER_FILE = 8, 125_000


def simulate_rides(seed):
    rng = np.random.default_rng(seed)
    hour, distance = rng.uniform(0, 24, ROWS_PER_FILE), rng.gamma(2, 2, ROWS_PER_FILE)
    zone = rng.choice(["centre", "inner", "outer"], ROWS_PER_FILE)
    rush_hour_delay = 6 * np.exp(-((hour - 8) ** 2) / 2) + 8 * np.exp(-((hour - 17.5) ** 2) / 4)
    minutes = (
        10
        + 7 * np.sqrt(distance)
        + rush_hour_delay
        + 3 * (zone == "centre")
        + rng.normal(0, 5, ROWS_PER_FILE)
    )
    return pd.DataFrame({"minutes": minutes, "hour": hour, "distance": distance, "zone": zone})


if __name__ == "__main__":  # the workers import this file
    cluster_options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalCluster(host="127.0.0.1", dashboard_address=None, **cluster_options) as cluster,
        Client(cluster),
    ):
        for file_index in range(FILE_COUNT):
            simulate_rides(file_index).to_parquet(f"{directory}/{file_index}.parquet")
        data = dd.read_parquet(directory)

        formula = "minutes ~ s(hour, bs='cc', k=24) + s(distance, bs='cr') + zone"
        results = mp.gam(formula, data, knots={"hour": [0, 24]}).fit()
        print(results.summary())
        results.plot().savefig("large_data.png")

        # Per-row results are lazy Dask collections, evaluated by compute().
        scored = data.assign(error=data.minutes - results.predict(data))
        print(scored.groupby("zone").error.std().compute().round(2))
