"""Ridge on groups with many more columns than rows, against dense refits."""

import numpy as np
import pytest

import multipen as mp
from multipen.tuning.evaluators.dual import DualEvaluator
from tests.helpers import CRITERIA, DenseReference, assert_close, simulate_grouped_data
from tests.tuning.test_criteria import assert_derivatives_match

FORMULA = "y ~ g + ridge('v*', groups=groups) + ridge(x)"
LAMBDAS = [0.5, 3.0, 10.0, 0.1]


def make_wide_model(row_count=30):
    data, groups = simulate_grouped_data(0, row_count, 150)
    groups["v2_149"] = "b"  # so that a group's columns are not contiguous
    model = mp.gam(FORMULA, data, weights="w", offset="o")
    return model, data, dict(zip(model.penalties, LAMBDAS, strict=True))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_column_reduction_preserves_the_results(criterion, monkeypatch):
    model, data, lambdas = make_wide_model()
    final = {"cv": "average", "holdout": "train"}.get(criterion, "refit")
    reduced = model.fit(criterion, lambdas=lambdas, final=final)
    assert reduced.final_fit.column_reduction.group_reductions
    monkeypatch.setattr("multipen.design.column_reduction.MIN_COLUMNS_PER_ROW", np.inf)
    unreduced = model.fit(criterion, lambdas=lambdas, final=final)
    assert not unreduced.final_fit.column_reduction.group_reductions
    for name in ("params", "bse", "edf", "criterion_value", "scale", "fittedvalues"):
        assert_close(getattr(reduced, name), getattr(unreduced, name))
    assert_close(reduced.cov_params(), unreduced.cov_params())
    assert_close(reduced.group_table(), unreduced.group_table(), 1e-6)
    new_data = data.assign(**dict(simulate_grouped_data(1, 30, 150)[0].filter(like="v").items()))
    assert_close(*(fit.get_prediction(new_data).summary_frame() for fit in (reduced, unreduced)))


def test_reduced_fit_matches_the_dense_fit():
    model, data, lambdas = make_wide_model()
    results, dense = model.fit(lambdas=lambdas), DenseReference(model, data.w, data.o)
    assert_close(results.params, dense.fit_coefficients(LAMBDAS))
    assert_close(
        results.cov_params(), results.scale * np.linalg.inv(dense.compute_hessian(LAMBDAS)), 1e-7
    )


@pytest.mark.parametrize("options", [{"folds": 4}, {"validation": 0.3}], ids=str)
@pytest.mark.filterwarnings("ignore:The fit interpolates")
def test_dual_loss_matches_refits(options, monkeypatch):
    model, data, _ = make_wide_model()
    reference = model.fit(pool=False, **options)
    monkeypatch.setattr("multipen.tuning.tune.MAX_SCAN_WORK", 0)
    results = model.fit(pool=False, **options)
    assert isinstance(results.tuning.evaluator, DualEvaluator)
    assert results.converged
    assert results.criterion_value < 1.05 * reference.criterion_value
    loss = DenseReference(model, data.w, data.o).compute_held_out_loss(
        LAMBDAS, results.splits.held_out
    )
    assert results.objective(np.log(LAMBDAS))[0] == pytest.approx(loss)
    assert_derivatives_match(results, np.log(LAMBDAS))
    assert "Groups" in str(results.summary())


def test_fit_beyond_the_dense_column_limit_matches_the_dual_solution():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 20_000)) + rng.normal(size=(40, 20_000))
    y = x[:, :5000].mean(axis=1) * 100 + rng.normal(size=40)
    model = mp.GAM.from_arrays(x, y, "ridge", groups=np.arange(20_000) // 5000, standardize=False)
    results = model.fit("gcv")
    prior, centered = np.repeat(1 / (40 * results.lambdas.to_numpy()), 5000), x - x.mean(axis=0)
    dual = np.linalg.solve(np.eye(40) + centered * prior @ centered.T, y - y.mean())
    assert_close(results.params[1:], prior * (dual @ centered), 1e-6)
    assert (results.bse > 0).all()
    with pytest.raises(mp.UnsupportedError, match="covariance"):
        results.cov_params()
    with pytest.raises(mp.MultipenError, match="zero"):
        model.fit(lambdas={"X[0]": 0})
