"""Rejection rates at 5% of each kind of p-value and band: `significance.py [REPLICATES [PATTERN]]`.

A row's rate is a level, which must be at most 8%, unless its name says "power". A band rejects
where it excludes the truth. `withheld` is the share of NaN results, which do not reject. PATTERN is
a regular expression that selects scenarios by name.
"""

import re
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import print_table
from joblib import Parallel, delayed
from scipy.special import expit

import multipen as mp

ALPHA = 0.05
FAMILIES = ("gaussian", "poisson", "binomial", "gamma")
BANDS = (("pointwise", False, np.mean), ("simultaneous", True, any))
CRITERIA = {
    "REML": {},
    "GCV": {"criterion": "gcv"},
    "LOO": {"criterion": "loo"},
    "CV": {"folds": 5},
    "holdout": {"criterion": "holdout", "final": "train"},
    "pooled": {"pool": True},
    "fixed": {"lambdas": {"s(x)": 1e-4, "s(z)": 1e-4, "s(u)": 1e-4}},
}


class SquaredNorm:
    """The ridge penalty, as a user's `mp.Penalty`."""

    def value(self, coefficients):
        return coefficients @ coefficients / 2

    def gradient(self, coefficients):
        return coefficients

    def hessian(self, coefficients):
        return np.eye(len(coefficients))


SQUARES = SquaredNorm()


def simulate_data(rng, family, predictor, row_count=200, group_count=20):
    """Return uniform x, z, u and v, the factors g and h, and y about `predictor`."""
    data = pd.DataFrame(rng.uniform(size=(row_count, 4)), columns=["x", "z", "u", "v"])
    codes = np.arange(row_count) % group_count
    data["g"], data["h"] = rng.choice(list("abc"), row_count), [f"h{code}" for code in codes]
    data["effect"], data["dose"] = rng.normal(size=(2, group_count))[:, codes]
    linear = predictor(data).to_numpy()
    samplers = {
        "gaussian": lambda: rng.normal(linear),
        "poisson": lambda: rng.poisson(np.exp(linear)),
        "binomial": lambda: rng.binomial(1, expit(linear)),
        "gamma": lambda: rng.gamma(3, np.exp(linear) / 3),
    }
    return data.assign(y=samplers[family]())


def fit_model(terms, data, family="gaussian", select=False, **options):
    family = mp.families.Gamma(link="log") if family == "gamma" else family
    return mp.gam(f"y ~ {terms}", data, family, select=select).fit(**options)


def is_significant(pvalue):
    return np.nan if np.isnan(pvalue) else float(pvalue < ALPHA)


def measure_exclusion(frame, truth, reduce):
    """Return `reduce` of whether the band excludes `truth` at each grid point."""
    is_excluded = (frame["lower"] > truth) | (frame["upper"] < truth)
    return np.nan if frame["lower"].isna().any() else float(reduce(is_excluded))


def simulate_anova(family, smaller, larger, predictor, options, rng):
    data = simulate_data(rng, family, predictor)
    table = mp.anova(*(fit_model(terms, data, family, **options) for terms in (smaller, larger)))
    return {"p-value": is_significant(table["pvalue"].iloc[1])}


def simulate_terms(family, row_count, options, rng):
    """s(x) is curved, s(z) is a line, and s(u), s(h) and v have no effect."""
    data = simulate_data(rng, family, lambda d: np.sin(5 * d.x) + d.z - 0.5, row_count)
    results = fit_model("v + s(x) + s(z) + s(u) + s(h, bs='re')", data, family, **options)
    pvalues = results.smooth_tests()["pvalue"]
    rates = {
        "parametric": is_significant(results.pvalues["v"]),
        "smooth": is_significant(pvalues["s(u)"]),
        "random effect": is_significant(pvalues["s(h)"]),
    }
    for name, simultaneous, reduce in BANDS:
        grid = {"simultaneous": simultaneous, "points": 30}
        curve = results.term_frame("s(x)", **grid)
        truth = np.sin(5 * curve["x"]) - np.sin(5 * data.x).mean()
        rates[f"{name}, curve"] = measure_exclusion(curve, truth, reduce)
        frames = {
            "null": results.term_frame("s(u)", **grid),
            "null slope": results.derivatives("s(u)", **grid),
            "line's curvature": results.derivatives("s(z)", order=2, **grid),
        }
        rates |= {f"{name}, {k}": measure_exclusion(v, 0, reduce) for k, v in frames.items()}
    return rates


def simulate_confounding(term, column_count, row_count, strength, rng):
    """The first columns of X drive y, and drive the null `treatment` by `strength`."""
    matrix = rng.normal(size=(row_count, column_count))
    confounder = matrix[:, :10].sum(axis=1) / min(column_count, 10) ** 0.5
    treatment = strength * confounder + 0.5 * rng.normal(size=row_count)
    data = {"y": 1.5 * confounder + rng.normal(size=row_count), "treatment": treatment, "X": matrix}
    results = mp.gam(f"y ~ treatment + {term}", data).fit()
    return {"p-value": is_significant(results.pvalues["treatment"])}


def simulate_smooth_confounding(frequency, noise_sd, rng):
    """A function of x drives both y and the null `treatment`."""
    x = rng.uniform(size=200)
    confounder = np.sin(frequency * x)
    treatment = confounder + noise_sd * rng.normal(size=200)
    data = {"y": 0.6 * confounder + rng.normal(size=200), "treatment": treatment, "x": x}
    return {"p-value": is_significant(fit_model("treatment + s(x)", data).pvalues["treatment"])}


def simulate_independent_effect(row_count, rng):
    """v is independent of the smooths. Its borderline p-value should rarely be withheld."""
    slope = 7 / row_count**0.5
    data = simulate_data(rng, "gaussian", lambda d: np.sin(5 * d.x) + slope * d.v, row_count)
    return {"p-value": is_significant(fit_model("v + s(x) + s(z) + s(u)", data).pvalues["v"])}


def simulate_clusters(family, group_count, rng):
    """The null column `dose` is constant within each level of a random effect."""
    data = simulate_data(rng, family, lambda d: d.effect / 2, group_count=group_count)
    smaller, larger, smooth = (
        fit_model(f"{term} + s(h, bs='re')", data, family) for term in ("1", "dose", "s(dose, k=4)")
    )
    return {
        "parametric": is_significant(larger.pvalues["dose"]),
        "anova": is_significant(mp.anova(smaller, larger)["pvalue"].iloc[1]),
        "smooth": is_significant(smooth.smooth_tests()["pvalue"]["s(dose)"]),
    }


def simulate_weak_curve(rng):
    """REML often shrinks this curve to a line, whose band cannot cover it."""
    results = fit_model("s(x)", simulate_data(rng, "gaussian", lambda d: 0.3 * np.sin(6 * d.x)))
    rates = {}
    for name, simultaneous, reduce in BANDS:
        frame = results.term_frame("s(x)", points=30, simultaneous=simultaneous)
        rates[name] = measure_exclusion(frame, 0.3 * np.sin(6 * frame["x"]), reduce)
    return rates


def simulate_cyclic(rng):
    results = fit_model("s(x) + s(u, bs='cc')", simulate_data(rng, "gaussian", lambda d: d.x))
    return {"smooth": is_significant(results.smooth_tests()["pvalue"]["s(u)"])}


def simulate_check(rng):
    results = fit_model("s(x)", simulate_data(rng, "gaussian", lambda d: np.sin(5 * d.x)))
    return {"p-value": is_significant(results.check().basis["pvalue"].iloc[0])}


def list_scenarios():
    """Yield each scenario's name, and its function of a random generator."""
    random_effect = "s(h, bs='re')"
    comparisons = {
        "line, smooth": ("x", "s(x)", lambda d: d.x),
        "line, smooth (power, quadratic)": ("x", "s(x)", lambda d: 4 * (d.x - 0.5) ** 2),
        "line, smooth (power, two cycles)": ("x", "s(x)", lambda d: 0.5 * np.sin(12 * d.x)),
        "added smooth": ("s(x)", "s(x) + s(z)", lambda d: np.sin(5 * d.x)),
        "added factor": ("s(x)", "s(x) + g", lambda d: np.sin(5 * d.x)),
        "added by": ("g + s(x)", "g + s(x, by=g)", lambda d: np.sin(5 * d.x)),
        "added ti": ("s(x) + s(z)", "s(x) + s(z) + ti(x, z)", lambda d: np.sin(5 * d.x) + d.z),
        "added ridge": ("s(x)", "s(x) + ridge(z + u + v)", lambda d: np.sin(5 * d.x)),
        "added random effect": ("x", f"x + {random_effect}", lambda d: d.x),
        "added random effect (power)": ("x", f"x + {random_effect}", lambda d: 0.4 * d.effect),
    }
    for family in FAMILIES:
        for name, arguments in comparisons.items():
            yield f"anova, {family}, {name}", partial(simulate_anova, family, *arguments, {})
    for name in ("GCV", "CV"):
        arguments = *comparisons["added smooth"], CRITERIA[name]
        yield f"anova, {name}, added smooth", partial(simulate_anova, "gaussian", *arguments)
    for family in FAMILIES[:3]:
        for name, options in (CRITERIA | {"select": {"select": True}}).items():
            yield f"terms, {family}, {name}", partial(simulate_terms, family, 200, options)
        for group_count in (8, 20):
            name = f"clusters, {family}, {group_count} groups"
            yield name, partial(simulate_clusters, family, group_count)
    yield "terms, gaussian, 60 rows", partial(simulate_terms, "gaussian", 60, {})
    for term, column_count, row_count, strength in (
        ("lasso(X)", 100, 150, 1),
        ("ridge(X)", 100, 150, 1),
        ("ridge(X)", 400, 150, 1),
        ("ridge(X)", 10, 150, 1),
        ("ridge(X)", 10, 150, 0.3),
        ("ridge(X)", 10, 1000, 1),
        ("ridge(X)", 3, 150, 1),
        ("penalized(X, penalty=SQUARES)", 20, 150, 1),
    ):
        name = f"confounding {strength}, {term[:5]}, {row_count} x {column_count}"
        yield name, partial(simulate_confounding, term, column_count, row_count, strength)
    for frequency, noise_sd in ((2 * np.pi, 0.5), (9, 0.3)):
        name = f"smooth confounder, frequency {frequency:.1f}"
        yield name, partial(simulate_smooth_confounding, frequency, noise_sd)
    for row_count in (60, 200):
        name = f"independent covariate, {row_count} rows (power)"
        yield name, partial(simulate_independent_effect, row_count)
    yield "weak curve", simulate_weak_curve
    yield "cyclic", simulate_cyclic
    yield "k-index", simulate_check


def run_replicate(simulate, seed):
    with warnings.catch_warnings(action="ignore", category=mp.MultipenWarning):
        return simulate(np.random.default_rng(seed))


def main(replicate_count="200", pattern=""):
    rows, seeds = [], range(int(replicate_count))
    for name, simulate in list_scenarios():
        if re.search(pattern, name):
            table = pd.DataFrame(Parallel(-1)(delayed(run_replicate)(simulate, s) for s in seeds))
            rows += [
                {
                    "scenario": name,
                    "result": result,
                    "rejected": values.fillna(0).mean(),
                    "withheld": values.isna().mean(),
                }
                for result, values in table.items()
            ]
    print_table("Significance", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
