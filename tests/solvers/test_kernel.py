"""Models with more coefficients than rows, and the exact smoothing spline."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import make_smoothing_spline

import multipen as mp
from multipen.solvers.kernel import KernelSolution
from multipen.solvers.problem import LeastSquaresProblem
from tests.helpers import CRITERIA, assert_close, simulate_data
from tests.tuning.test_criteria import assert_derivatives_match


def make_wide_model():
    data = simulate_data(0, 40)
    data.loc[3, "g"] = "lone"
    genes = pd.DataFrame(np.random.default_rng(1).normal(size=(40, 70))).add_prefix("gene")
    data = data.join(genes).assign(y=data.y + genes.gene0)
    return mp.gam("y ~ s(x) + ridge('gene[0-5]*') + ridge(a + b) + g", data, weights="w")


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.filterwarnings("ignore:The fit interpolates")
def test_kernel_form_matches_the_normal_equations(criterion, monkeypatch):
    lambdas = {"s(x)": 1e-4, "ridge('gene[0-5]*')": 3.0, "ridge(a + b)": 0.1}
    options = {"final": "average"} if criterion == "cv" else {}
    kernel = make_wide_model().fit(criterion, lambdas=lambdas, **options)
    assert isinstance(kernel.final_fit.fits, KernelSolution)
    assert_derivatives_match(kernel, np.log(kernel.lambdas.to_numpy()))
    tuning = make_wide_model().fit(criterion).tuning
    point = tuning.objective.evaluate_position(
        tuning.objective.transform.to_position(np.log([1e-4, 3.0, 0.1]))
    )
    grid = point.log_lambdas[:, None] + [-0.5, 0, 2, 6]
    scanned = tuning.objective.compute_profiles(point, grid)

    monkeypatch.setattr(LeastSquaresProblem, "uses_kernels", False)
    normal = make_wide_model().fit(criterion, lambdas=lambdas, **options)
    for name in ("params", "bse", "edf", "criterion_value", "scale"):
        assert_close(getattr(kernel, name), getattr(normal, name))
    for (j, t), score in np.ndenumerate(scanned):
        log_lambdas = np.where(np.arange(3) == j, grid[j, t], point.log_lambdas)
        assert tuning.convert_score_value(score) == pytest.approx(
            normal.objective(log_lambdas)[0], rel=1e-7
        )


@pytest.mark.parametrize("row_count", [50, 400])
@pytest.mark.parametrize("criterion", ["reml", "cv"])
def test_single_smoothing_spline_matches_scipy(row_count, criterion):
    data = simulate_data(2, row_count).sort_values("x")
    results = mp.gam("y ~ s(x, bs='ss')", data, weights="w").fit(criterion)
    lam = row_count * results.lambdas.iloc[0] * np.ptp(data.x) ** 3
    spline = make_smoothing_spline(data.x, data.y, w=data.w, lam=lam)
    grid = np.linspace(data.x.min(), data.x.max(), 77)
    assert results.converged
    assert_close(results.predict({"x": grid}), spline(grid), 1e-6)


def compute_sobolev_kernel(x):
    s = ((x - x.min()) / np.ptp(x)).to_numpy()[:, None]
    u = np.minimum(s, s.T)
    return s * s.T * u - (s + s.T) * u**2 / 2 + u**3 / 3


@pytest.mark.parametrize("criterion", CRITERIA)
def test_additive_smoothing_splines_match_a_dense_sobolev_kernel_solve(criterion):
    data = simulate_data(3, 100)
    data["a"] = data.a.round(1)  # ties
    results = mp.gam("y ~ s(x, bs='ss') + s(z, bs='ss') + s(a, bs='ss')", data).fit(criterion)
    assert isinstance(results.final_fit.fits, KernelSolution)
    assert results.converged
    kernel = sum(
        compute_sobolev_kernel(data[name[2]]) / (100 * lam) for name, lam in results.lambdas.items()
    )
    null_space = np.column_stack([np.ones(100), data[["x", "z", "a"]]])
    system = np.block([[np.eye(100) + kernel, null_space], [null_space.T, np.zeros((4, 4))]])
    residuals = np.linalg.solve(system, np.concatenate([data.y, np.zeros(4)]))[:100]
    assert_close(results.fittedvalues, data.y - residuals, 1e-6)


def test_smoothing_spline_rejects_too_many_knots_and_k():
    data = {"x": np.arange(1e6), "y": np.zeros(10**6)}
    with pytest.raises(mp.UnsupportedError, match="limit for bs='ss' is 2,000"):
        mp.gam("y ~ s(x, bs='ss')", data)
    with pytest.raises(mp.FormulaError, match="takes no k"):
        mp.gam("y ~ s(x, bs='ss', k=5)", data)


@pytest.mark.filterwarnings("ignore:The fit interpolates")
def test_ridge_term_with_5000_columns_matches_the_closed_form():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 5001))).add_prefix("v")
    results = mp.gam(f"v0 ~ ridge({' + '.join(data.columns[1:])})", data).fit("gcv")
    z = ((data - data.mean()) / data.std(ddof=0)).to_numpy()[:, 1:]
    kernel, y = z @ z.T, data.v0 - data.v0.mean()
    fitted = kernel @ np.linalg.solve(kernel + 30 * results.lambdas.iloc[0] * np.eye(30), y)
    assert_close(results.fittedvalues, data.v0.mean() + fitted)


def test_smoothing_spline_of_a_skewed_covariate_has_an_interior_optimum():
    rng = np.random.default_rng(1)
    x = rng.lognormal(0, 2.5, 300)
    model = mp.gam(
        "y ~ s(x, bs='ss')", {"x": x, "y": np.sin(np.log(x)) + 0.2 * rng.normal(size=300)}
    )
    assert not model.fit().lambda_table()["at_bound"].any()
