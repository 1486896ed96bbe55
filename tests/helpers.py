"""Simulated data, and a dense least-squares reference that shares no code with the solvers."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

CRITERIA = ["reml", "gcv", "loo", "cv", "holdout"]
FORMULA = "y ~ s(x) + s(z, bs='cr', k=7) + ridge(a + b + c) + g"
seeds = st.integers(0, 10**6)


def simulate_data(seed, n=120):
    """Return the covariates of `FORMULA`, weights `w`, an offset `o` and a Gaussian response."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)) * [1, 10, 0.1], columns=["a", "b", "c"])
    data["x"], data["z"] = rng.uniform(-2, 2, n), rng.gamma(3, size=n)
    data["g"] = rng.permutation(np.resize(["p", "q", "r"], n))
    data["w"], data["o"] = rng.uniform(0.5, 3, n), rng.normal(size=n)
    mean = np.sin(2 * data.x) + np.sqrt(data.z) + 0.3 * data.a + 0.02 * data.b + (data.g == "q")
    return data.assign(y=mean + rng.normal(0, 0.4, n))


def simulate_smooth_data(seed, n=200):
    """Return data for every smooth type: `t` is cyclic, `h` has 12 levels, `x` has interactions."""
    rng = np.random.default_rng(seed)
    data = simulate_data(seed, n).assign(t=rng.uniform(size=n), z=rng.beta(2, 3, n) * 5)
    codes = rng.integers(12, size=n)
    data["h"] = [f"h{code:02}" for code in codes]
    slopes = rng.normal(0, 0.3, 12)[codes] + np.cos(data.z) / 2 + 0.5 * (data.g == "q")
    mean = np.sin(2 * data.x) + np.sin(1.5 * data.z) + np.sin(2 * np.pi * data.t) + data.x * slopes
    mean += rng.normal(0, 0.5, 12)[codes] + 0.5 * data.a * np.cos(data.x)
    return data.assign(y=mean + rng.normal(0, 0.3, n))


def simulate_paper_data(seed, n=400):
    """Return one replicate of the paper's Simulation 1."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (n, 8))
    true_mean = np.sin(x).sum(axis=1)
    y = true_mean + rng.normal(size=n) * np.sqrt(np.mean(true_mean**2)) / 2
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def simulate_grouped_data(seed, n=80, p=60, correlation=0.5):
    """Return a frame with `p` correlated columns, and a map from column name to group label.

    The groups are v0_*, v1_* and v2_*. Column scales vary, and the signal is in the first columns.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    for j in range(1, p):
        x[:, j] = correlation * x[:, j - 1] + np.sqrt(1 - correlation**2) * x[:, j]
    groups = {f"v{3 * j // p}_{j}": "abc"[3 * j // p] for j in range(p)}
    data = pd.DataFrame(x * rng.uniform(0.5, 3, p) + rng.normal(size=p), columns=list(groups))
    covariates = simulate_data(seed, n)[["x", "g", "w", "o"]]
    mean = (
        x[:, :8:2] @ [1, -1, 0.7, 0.5][: (p + 1) // 2]
        + np.sin(2 * covariates.x)
        + (covariates.g == "q")
        + covariates.o
    )
    y = mean + rng.normal(0, 0.7, n)
    return pd.concat([data, covariates.assign(y=y, truth=mean)], axis=1), groups


class DenseReference:
    """Reference computations on a model's dense matrices. `y` is the response minus `offset`."""

    def __init__(self, model, weights=1.0, offset=0.0):
        names = model.exog.columns
        self.x = model.exog.to_numpy()
        self.penalties = [
            matrix.reindex(index=names, columns=names, fill_value=0).to_numpy()
            for matrix in model.penalties.values()
        ]
        self.y = model.endog.to_numpy() - np.asarray(offset)
        self.w = np.broadcast_to(np.asarray(weights, dtype=float), self.y.shape)
        self.rows = np.arange(len(self.y))

    def compute_penalty_matrix(self, lambdas, row_count):
        return row_count * sum(
            value * matrix for value, matrix in zip(lambdas, self.penalties, strict=True)
        )

    def fit_coefficients(self, lambdas, rows=None):
        rows = self.rows if rows is None else rows
        sqrt_weights = np.sqrt(self.w[rows])
        penalty = self.compute_penalty_matrix(lambdas, len(rows))
        if np.count_nonzero(penalty - np.diag(np.diag(penalty))):
            eigenvalues, eigenvectors = np.linalg.eigh(penalty)
            penalty_root = (eigenvectors * np.sqrt(eigenvalues.clip(0))).T
        else:
            penalty_root = np.sqrt(penalty)
        x = np.vstack([self.x[rows] * sqrt_weights[:, None], penalty_root])
        y = np.concatenate([self.y[rows] * sqrt_weights, np.zeros(len(penalty_root))])
        norms = np.linalg.norm(x, axis=0)
        return np.linalg.lstsq(x / norms, y)[0] / norms

    def compute_held_out_loss(self, lambdas, held_out, training=None):
        training = training or [np.setdiff1d(self.rows, rows) for rows in held_out]
        total_loss = sum(
            self.w[rows]
            @ (self.y[rows] - self.x[rows] @ self.fit_coefficients(lambdas, training_rows)) ** 2
            for rows, training_rows in zip(held_out, training, strict=True)
        )
        return total_loss / sum(map(len, held_out))

    def compute_gram(self, rows=None):
        rows = self.rows if rows is None else rows
        return self.x[rows].T @ (self.x[rows] * self.w[rows, None])

    def compute_hessian(self, lambdas, rows=None):
        row_count = len(self.rows if rows is None else rows)
        return self.compute_gram(rows) + self.compute_penalty_matrix(lambdas, row_count)


def assert_close(actual, expected, tolerance=1e-8):
    """Assert equality within `tolerance` times the largest finite magnitude in `expected`.

    NaNs at the same index compare equal, so a non-empty `expected` must have a finite value.
    """
    actual, expected = np.asarray(actual, dtype=float), np.asarray(expected, dtype=float)
    assert actual.shape == expected.shape
    assert expected.size == 0 or np.isfinite(expected).any(), "`expected` has no finite value"
    max_magnitude = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max_magnitude)
