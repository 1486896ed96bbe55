"""Posterior samples of possibly sparse coefficients, by Gibbs sampling, for risk estimation.

A ridge prior would make every sample dense. Here the prior is a mixture: each coefficient is zero,
or normal with one of a few variances. Each group has separate mixture weights, shrunk towards those
of the whole model. The lambdas of the base columns stay at their tuned values.
"""

import numpy as np

from multipen.arrays import Floats
from multipen.solvers.proximal.coordinate_descent import compute_curvature, run_gibbs_sweep
from multipen.solvers.proximal.solution import ProximalSolution

VARIANCE_RATIO = 5.0
"""The ratio of successive mixture variances. The first is that of a least-squares coefficient."""
POOLING_WEIGHT = 5.0
"""The prior weight, in columns, of the whole model's mixture weights within each group."""
OPERATION_BUDGET = 5e8
"""The target for rows times columns times sweeps. The sweep count is then clipped."""


def draw_gibbs_samples(
    fit: ProximalSolution, noise_variance: float, draw_count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return draws of the base coefficients (draw_count, d) and the others (draw_count, p).

    The chain starts at `fit`, a fit to all rows. `noise_variance` is an initial estimate.
    """
    fold, layout, row_count = fit.folds[0], fit.layout, int(fit.row_counts[0])
    store, weights, residual, state = fold.initialize_state(
        fit.base[0], fit.theta[0], allow_float32=True
    )
    base_width, scratch = fit.base.shape[1], np.zeros_like(residual)
    curvature = np.array([compute_curvature(store, j, weights, scratch) for j in range(len(state))])
    component_count = np.log(max(fold.rows.response_norm**2 / noise_variance, 30)) / np.log(
        VARIANCE_RATIO
    )
    variances = np.append(0, noise_variance * VARIANCE_RATIO ** np.arange(min(component_count, 20)))
    prior = np.append(1.0, np.full(len(variances) - 1, 0.1))
    component_counts = np.zeros((len(layout.group_sizes), len(prior)))
    component_counts[:, 1] = (
        np.bincount(layout.group_of_column, fit.theta[0] != 0, len(component_counts)) / 2
    )
    component_counts[:, 0] = layout.group_sizes - component_counts[:, 1]

    sweep_count = int(np.clip(OPERATION_BUDGET / (store.entries.size + 1), 400, 1500))
    draws_per_sweep, draws = (
        np.bincount(np.linspace(sweep_count / 3, sweep_count - 1, draw_count).astype(int)),
        [],
    )
    for multiplicity in draws_per_sweep:
        residual_squares = float(np.sum(residual.astype(float) ** 2))
        scale = (residual_squares + 2 * noise_variance) / rng.chisquare(row_count + 2)
        pooled_counts = component_counts.sum(axis=0) + prior
        mixture_weights = rng.gamma(
            component_counts
            + prior / len(component_counts)
            + POOLING_WEIGHT * pooled_counts / pooled_counts.sum()
        )
        normal, uniform = rng.standard_normal(len(state)), rng.random(len(state))
        component_counts[:] = 0
        run_gibbs_sweep(
            store,
            weights,
            residual,
            state,
            curvature,
            fold.group_of_column,
            mixture_weights,
            variances / scale,
            normal * scale**0.5,
            uniform,
            scale,
            component_counts,
        )
        draws += (
            [np.concatenate([fold.extract_base(state), state[base_width:]])] * multiplicity
            if multiplicity
            else []
        )
    base, theta = np.split(np.array(draws), [base_width], axis=1)
    return base, theta
