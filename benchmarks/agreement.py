"""Compare multipen with mgcv on generated models: `agreement.py [COUNT [FIRST SEED]]`.

Both fit the same formula text. "same fit" means fitted values within 1e-3 (root mean square
difference over their standard deviation), total edf within 0.02, standard errors within 1%, and
p-values of smooths within 10% on the log scale, or 0.005.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, run_r
from joblib import Parallel, delayed
from scipy.special import expit, ndtr

import multipen as mp

EFFECT_FUNCTIONS = [
    np.zeros_like,
    np.positive,
    np.square,
    np.sin,
    lambda u: np.sin(3 * u),
    np.abs,
    np.sign,
]
MARGINAL_TRANSFORMS = [np.positive, ndtr, lambda u: np.exp(u / 2), lambda u: np.round(8 * u)]
TERMS = [
    "s(a)",
    's(a, bs="cr", k=15)',
    's(a, bs="ps")',
    's(a, bs="ps", m=c(2, 1), k=12)',
    's(a, bs="cc", k=8)',
    "s(a, m=1)",
    "s(a, k=4, fx=TRUE)",
    "s(a, b, k=20)",
    "te(a, b, k=4)",
    "ti(a) + ti(b) + ti(a, b, k=4)",
    "s(a, k=6) + te(a, b, k=4)",
    "s(a, by=g, k=6)",
    "s(a, k=6) + s(a, by=rank, k=5)",
    "s(a, by=z, k=6)",
    "s(a, by=g, k=6, id=1)",
    's(a) + s(site, bs="re")',
    's(site, bs="re") + s(site, z, bs="re")',
]
# Each function draws a response, given a generator, the true effect eta and the weights w.
RESPONSE_SAMPLERS = {
    "gaussian()": lambda rng, eta, w: (
        eta + np.exp(rng.uniform(-2, 1)) * rng.normal(size=len(eta)) / w**0.5
    ),
    "binomial()": lambda rng, eta, w: rng.binomial(1, expit(eta)),
    'binomial(link="probit")': lambda rng, eta, w: rng.binomial(w, ndtr(eta / 2)) / w,
    'quasibinomial(link="cloglog")': lambda rng, eta, w: rng.binomial(w, expit(eta - 1)) / w,
    "poisson()": lambda rng, eta, w: rng.poisson(np.exp(1 + eta / 2)),
    "quasipoisson()": lambda rng, eta, w: 3 * rng.poisson(np.exp(eta / 2)),
    "Gamma()": lambda rng, eta, w: rng.gamma(8 * w, np.exp(eta / 5) / (8 * w)),
    'Gamma(link="log")': lambda rng, eta, w: rng.gamma(3 * w, np.exp(eta / 2) / (3 * w)),
    'inverse.gaussian(link="log")': lambda rng, eta, w: rng.wald(np.exp(eta / 3), 10 * w),
    "nb()": lambda rng, eta, w: rng.negative_binomial(3, 3 / (3 + np.exp(1 + eta / 2))),
    "negbin(2)": lambda rng, eta, w: rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta / 2))),
    "tw()": lambda rng, eta, w: rng.gamma(2 * rng.poisson(np.exp(eta / 3)), np.exp(eta / 6)),
    "Tweedie(1.4)": lambda rng, eta, w: rng.gamma(
        2 * rng.poisson(np.exp(eta / 3)), np.exp(eta / 6)
    ),
}


def generate_model(seed):
    """Return the formula, family, method, select flag and data of one random model.

    It has two to four correlated covariates: normal, uniform, skewed or tied. Half of the models
    have weights.
    """
    rng = np.random.default_rng(seed)
    n, covariate_count = int(np.exp(rng.uniform(np.log(150), np.log(1000)))), rng.integers(2, 5)
    latent = 0.8 * rng.normal(size=(covariate_count, n)) + rng.uniform(0, 0.7) * rng.normal(size=n)
    data = pd.DataFrame(
        {name: rng.choice(MARGINAL_TRANSFORMS)(u) for name, u in zip("abcd", latent, strict=False)}
    )
    data["g"], data["z"] = rng.choice(list("pqr"), n), rng.normal(size=n)
    data["rank"] = pd.Categorical(data.g, ordered=True)
    sites = rng.integers(15, size=n)
    data["site"] = [f"s{site}" for site in sites]
    data["w"] = rng.integers(1, 5, n) if rng.random() < 0.5 else 1
    effect = sum(rng.choice(EFFECT_FUNCTIONS)(u) for u in latent)
    effect = effect + (data.g == "q") * np.sin(latent[0])
    effect += rng.choice([0, 0.4]) * (latent[0] * latent[1] + rng.normal(size=15)[sites])
    effect = 2.5 * np.tanh((effect - effect.mean()).to_numpy() / 2.5)
    family = "gaussian()" if seed % 4 == 0 else rng.choice(list(RESPONSE_SAMPLERS)[1:])
    data["y"] = RESPONSE_SAMPLERS[family](rng, effect, data.w.to_numpy())
    other_terms = (
        f's({name}, bs="{rng.choice(["tp", "cr"])}", k=8)' for name in "cd"[: covariate_count - 2]
    )
    formula = " + ".join(["y ~ g", TERMS[seed % len(TERMS)], *other_terms])
    method = "REML" if family in ("nb()", "tw()") else rng.choice(["REML", "GCV.Cp"])
    select = bool(rng.random() < 0.15) and "id=" not in formula
    return formula, str(family), str(method), select, data


def fit_multipen(seed):
    """Fit the model for `seed`, and return the leading arguments of `compare_fits`."""
    formula, family, method, select, data = generate_model(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = mp.gam(formula, data, family, weights="w", select=select).fit(method)
        pvalues = results.smooth_tests().pvalue.to_numpy()
        std_errors = results.get_prediction().se_linear
    row = {"seed": seed, "family": family, "method": method, "term": TERMS[seed % len(TERMS)]}
    return (
        row | {"select": select, "warned": len(caught)},
        results.criterion_value,
        results.edf_total,
        pvalues,
        results.fittedvalues,
        std_errors,
    )


def compare_fits(row, criterion_value, edf, pvalues, fitted, std_errors, mgcv_output):
    """Return `row` with the differences from mgcv's fit and their category."""
    if not len(mgcv_output):
        return row | {"outcome": "mgcv failed"}
    (mgcv_edf, reported_criterion, exact_criterion), vectors = mgcv_output[:3], mgcv_output[3:]
    mgcv_pvalues, mgcv_fitted, mgcv_std_errors = np.split(
        vectors, [len(pvalues), len(pvalues) + len(fitted)]
    )
    with np.errstate(all="ignore"):
        is_pvalue_close = np.abs(np.log(pvalues) / np.log(mgcv_pvalues) - 1) <= 0.1
    differences = {
        "fitted": np.sqrt(np.mean((fitted - mgcv_fitted) ** 2)) / mgcv_fitted.std(),
        "edf": edf - mgcv_edf,
        "se": np.abs(std_errors / mgcv_std_errors - 1).max(),
        "p": np.abs(pvalues - mgcv_pvalues)[~is_pvalue_close].max(initial=0),
        "criterion": criterion_value - reported_criterion
        if row["method"] == "REML"
        else (criterion_value - exact_criterion) / abs(exact_criterion),
    }
    if (
        differences["fitted"] <= 1e-3
        and abs(differences["edf"]) <= 0.02
        and differences["se"] <= 0.01
    ):
        category = "same fit" if differences["p"] <= 0.005 else "same fit, other p-value"
    elif abs(reported_criterion / exact_criterion - 1) > 1e-6 and differences["criterion"] <= 1e-7:
        category = "mgcv's GCV solver is inexact"
    else:
        category = "our criterion is lower" if differences["criterion"] < 0 else "mgcv's is lower"
    return row | differences | {"outcome": category}


def fit_mgcv(seeds):
    """Return agreement.R's output for each seed. It is empty if mgcv failed."""
    with tempfile.TemporaryDirectory() as directory:
        for index, (*model, data) in enumerate(map(generate_model, seeds), 1):
            Path(directory, f"{index}.txt").write_text("".join(f"{line}\n" for line in model))
            data.to_csv(Path(directory, f"{index}.csv"), index=False)
        run_r("agreement.R", directory, len(seeds))
        return [np.fromfile(Path(directory, f"{index + 1}.fit")) for index in range(len(seeds))]


if __name__ == "__main__":
    model_count, first_seed = (
        int(value) for value in [*sys.argv[1:], *[400, 0][len(sys.argv) - 1 :]]
    )
    seeds = np.arange(first_seed, first_seed + model_count)
    mgcv_batches = Parallel(-1)(
        delayed(fit_mgcv)(batch.tolist()) for batch in np.array_split(seeds, 8)
    )
    multipen_fits = Parallel(-1)(delayed(fit_multipen)(seed) for seed in seeds.tolist())
    mgcv_fits = [fit for batch in mgcv_batches for fit in batch]
    table = pd.DataFrame(
        [
            compare_fits(*fit, mgcv_fit)
            for fit, mgcv_fit in zip(multipen_fits, mgcv_fits, strict=True)
        ]
    )
    print_table("Agreement with mgcv", pd.crosstab(table.method, table.outcome).reset_index())
    print_table(
        "The others",
        table[(table.outcome != "same fit") | (table.warned > 0)].sort_values("outcome"),
    )
