"""True risk of tied, free and pooled lambdas, relative to plain REML. n = 300, eight smooths."""

import numpy as np
import pandas as pd
from common import build_smooth_formula, print_table
from joblib import Parallel, delayed

import multipen as mp

REPLICATE_COUNT = 200


def simulate_gu_wahba(rng):
    """Simulate Gu and Wahba's three functions and five null terms, at the same relative noise."""
    u = rng.uniform(size=(300, 8))
    bimodal_effect = (
        0.2 * u[:, 2] ** 11 * (10 * (1 - u[:, 2])) ** 6
        + 10 * (10 * u[:, 2]) ** 3 * (1 - u[:, 2]) ** 10
    )
    truth = 2 * np.sin(np.pi * u[:, 0]) + np.exp(2 * u[:, 1]) + bimodal_effect
    y = truth + rng.standard_normal(300) * truth.std() / 2
    return pd.DataFrame(u, columns=mp.simulate.COVARIATES).assign(y=y, truth=truth)


DESIGNS = {
    "Simulation 1": lambda rng: mp.simulate.simulation_1(rng, 300, 0),
    "Simulation 2": lambda rng: mp.simulate.simulation_2(rng, 300, 0),
    "Frequencies 1.6^(j-5)": lambda rng: mp.simulate.sinusoids(
        1.6 ** np.arange(-4, 4), rng, 300, 0
    ),
    "Gu and Wahba": simulate_gu_wahba,
}
FIT_OPTIONS = {
    "REML": {},
    "tied REML": {"tie": "all"},
    "pooled REML": {"pool": True},
    "GCV": {"criterion": "gcv"},
    "pooled GCV": {"criterion": "gcv", "pool": True},
    "CV": {"criterion": "cv"},
    "pooled CV": {"criterion": "cv", "pool": True},
}


def compute_risks(design, rng):
    data = design(rng)
    model = mp.gam(build_smooth_formula("cr"), data)
    return {
        name: np.mean((model.fit(**options).fittedvalues - data["truth"]) ** 2)
        for name, options in FIT_OPTIONS.items()
    }


def measure_design(name):
    rngs = np.random.default_rng(0).spawn(REPLICATE_COUNT)
    means = pd.DataFrame(
        Parallel(-1)(delayed(compute_risks)(DESIGNS[name], rng) for rng in rngs)
    ).mean()
    return {"truth": name, **(means / means["REML"]).drop("REML")}


if __name__ == "__main__":
    print_table("Risk relative to plain REML", [measure_design(name) for name in DESIGNS])
