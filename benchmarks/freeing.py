"""Compare a lasso with one lambda per group to cv.glmnet: `freeing.py [REPLICATES]`.

There are 300 rows, 1,000 columns and 40 non-zero coefficients, and the noise is half the signal's
standard deviation. Both tune by 10-fold CV on the same folds. The result is the ratio of
multipen's mean true risk to glmnet's, with its standard error.
"""

import sys

import numpy as np
from common import (
    build_grouped_formula,
    build_grouped_frame,
    compute_true_risk,
    draw_correlated_columns,
    print_table,
    run_cv_glmnet,
)
from joblib import Parallel, delayed

import multipen as mp

# The number of leading columns that contain the signal, the group count, and the maximum ratio.
SETTINGS = {
    "one of 10 terms": (100, 10, 0.5),
    "two of 10 terms": (200, 10, 0.7),
    "all 10 terms": (1000, 10, 1.05),
    "all 200 groups, pooled": (1000, 200, 1.10),
}
COEFFICIENT_SAMPLERS = {
    "±1": lambda rng: rng.choice([-1, 1], 40),
    "normal": lambda rng: rng.normal(size=40),
}


def compute_risks(signal_width, group_count, distribution, seed):
    """Return the true risks of multipen and cv.glmnet on one replicate."""
    rng = np.random.default_rng([seed, signal_width, group_count])
    x, beta, folds = draw_correlated_columns(300, 1000, rng), np.zeros(1000), np.arange(300) % 10
    beta[(np.arange(40) * signal_width // 40) + rng.integers(signal_width // 40, size=40)] = (
        COEFFICIENT_SAMPLERS[distribution](rng)
    )
    data = build_grouped_frame(
        x, x @ beta + rng.normal(size=300) * compute_true_risk(beta) ** 0.5 / 2, group_count
    )
    groups = np.arange(1000) * group_count // 1000
    formula = (
        build_grouped_formula("lasso", group_count)
        if group_count == 10
        else "y ~ lasso(., groups=groups)"
    )
    estimates = (
        mp.gam(formula, data).fit(folds=folds).params.to_numpy(),
        run_cv_glmnet(data, folds, 1, 1)[2],
    )
    return [params[0] ** 2 + compute_true_risk(params[1:] - beta) for params in estimates]


def measure_setting(name, distribution, replicate_count):
    signal_width, group_count, max_ratio = SETTINGS[name]
    risks, glmnet_risks = np.transpose(
        Parallel(-1)(
            delayed(compute_risks)(signal_width, group_count, distribution, seed)
            for seed in range(replicate_count)
        )
    )
    ratio = risks.mean() / glmnet_risks.mean()
    std_error = (
        np.std(risks - ratio * glmnet_risks, ddof=1) / replicate_count**0.5 / glmnet_risks.mean()
    )
    return {
        "signal in": name,
        "coefficients": distribution,
        "ratio": ratio,
        "s.e.": std_error,
        "at most": max_ratio,
    }


if __name__ == "__main__":
    replicate_count = int(sys.argv[1]) if len(sys.argv) > 1 else 40
    print_table(
        "True risk over cv.glmnet's",
        [
            measure_setting(name, distribution, replicate_count)
            for distribution in COEFFICIENT_SAMPLERS
            for name in SETTINGS
        ],
    )
