"""Coverage of 95% intervals at random-effect levels that were not fitted.

Run: python benchmarks/new_level_coverage.py [replicates]
"""

import sys

import numpy as np
import pandas as pd
from scipy import special

import multipen as mp

TRIAL_COUNT = 20
FAMILIES = {
    "gaussian": ("gaussian", lambda linear: linear, lambda rng, mean: rng.normal(mean, 0.5)),
    "poisson": ("poisson", np.exp, lambda rng, mean: rng.poisson(mean)),
    "gamma": (mp.families.Gamma("log"), np.exp, lambda rng, mean: rng.gamma(5, mean / 5)),
    "binomial": (
        "binomial",
        special.expit,
        lambda rng, mean: rng.binomial(TRIAL_COUNT, mean) / TRIAL_COUNT,
    ),
}
TERMS = {
    "intercept": ("s(g, bs='re')", lambda x, effects: effects[:, 0]),
    "slope": ("s(g, x, bs='re')", lambda x, effects: effects[:, 0] * x),
    "tensor": (
        "te(x, g, bs=c('cr', 're'), k=4)",
        lambda x, effects: effects[:, 0] * (1 - x) + effects[:, 1] * x,
    ),
}


def simulate_data(rng, family, term, prefix, level_count, rows_per_level):
    """Return rows whose levels have standard normal effects, with their true means."""
    _, inverse_link, draw_response = FAMILIES[family]
    codes = np.repeat(np.arange(level_count), rows_per_level)
    x = rng.random(len(codes))
    mean = inverse_link(1 + x + TERMS[term][1](x, rng.normal(size=(level_count, 2))[codes]))
    columns = {"g": [f"{prefix}{code}" for code in codes], "x": x, "mean": mean}
    weights = TRIAL_COUNT if family == "binomial" else 1
    return pd.DataFrame(columns | {"y": draw_response(rng, mean), "weights": weights})


def measure_coverage(family, term, level_count, seed):
    """Return the coverage of the mean and of an observation, on 200 new levels."""
    rng = np.random.default_rng(seed)
    training = simulate_data(rng, family, term, "fitted", level_count, 10)
    new = simulate_data(rng, family, term, "new", 200, 1)
    model = mp.gam(f"y ~ x + {TERMS[term][0]}", training, FAMILIES[family][0], weights="weights")
    frame = model.fit().get_prediction(new).summary_frame()
    return (
        new["mean"].between(frame.mean_ci_lower, frame.mean_ci_upper).mean(),
        new.y.between(frame.obs_ci_lower, frame.obs_ci_upper).mean(),
    )


def main(replicate_count=100):
    """Print a line for each setting."""
    settings = [
        (family, "intercept", level_count) for family in FAMILIES for level_count in (6, 30)
    ]
    settings += [("gaussian", "slope", 30), ("gaussian", "tensor", 15), ("poisson", "slope", 30)]
    for setting in settings:
        coverages = [measure_coverage(*setting, seed) for seed in range(replicate_count)]
        mean, observation = np.mean(coverages, axis=0)
        print(*setting, f"levels: mean {mean:.1%}, observation {observation:.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
