"""The search over the lambdas of sparse penalties."""

import numpy as np
import pytest
from hypothesis import given

import multipen as mp
from multipen.tuning.sparse_search import SparseSearch
from tests.helpers import assert_close, seeds, simulate_grouped_data

THREE_LASSO_FORMULA = "y ~ g + x + lasso('v0*') + lasso('v1*') + lasso('v2*')"


@pytest.mark.parametrize(
    "term", ["lasso('v*')", "enet('v*')", "group_lasso('v*', groups=groups, shared=TRUE)"]
)
@pytest.mark.parametrize("seed", range(3))
def test_single_lambda_attains_the_minimum_of_a_fine_grid(term, seed):
    data, groups = simulate_grouped_data(seed)
    results = mp.gam(f"y ~ {term}", data).fit(folds=5)
    grid = results.path(np.geomspace(0.05, 20, 100)).criterion
    assert results.criterion_value <= 1.003 * grid.min()


@pytest.mark.parametrize("seed", range(3))
def test_free_lambdas_reach_a_minimum_below_the_shared_one(seed):
    model = mp.gam(THREE_LASSO_FORMULA, simulate_grouped_data(seed)[0], offset="o")
    results = model.fit(folds=5)
    assert results.converged
    assert results.criterion_value < model.fit(folds=5, tie="all").criterion_value
    log_lambdas = np.log(results.lambdas.to_numpy())
    neighbor_values = [
        results.objective(log_lambdas + sign * step)[0]
        for step in 0.1 * np.eye(3)
        for sign in (1, -1)
    ]
    assert results.criterion_value <= 1.003 * min(neighbor_values)


def test_groups_without_signal_are_mostly_zero():
    results = mp.gam(THREE_LASSO_FORMULA, simulate_grouped_data(0, 200)[0], offset="o").fit()
    table = results.lambda_table()
    assert table.nonzeros.iloc[0] >= 4
    assert table.nonzeros.iloc[1:].sum() <= 4
    assert table.at_bound.iloc[1:].any()


def test_search_reactivates_a_zero_group():
    tuning = (
        mp.gam(THREE_LASSO_FORMULA, simulate_grouped_data(1, 150)[0], offset="o")
        .fit(folds=5)
        .tuning
    )
    search = SparseSearch(tuning.evaluator, tuning.lambda_map, tuning.bounds)
    zero_point = search.objective.evaluate_log_lambdas(tuning.bounds.upper)
    assert not zero_point.fits.theta.any()
    assert not zero_point.score.gradient.any()
    optimum = search.descend_and_reactivate(zero_point, "given")
    assert optimum.fits.theta[:, :8:2].all()
    gap = zero_point.score.value - tuning.optimum.score.value
    assert optimum.score.value < zero_point.score.value - 0.95 * gap


@pytest.mark.parametrize(
    "terms",
    [
        "lasso('v0*', standardize=FALSE) + lasso('v1*', standardize=FALSE)",
        "lasso('v*', groups=groups, standardize=FALSE)",
    ],
)
def test_group_with_a_small_scale_is_selected(terms):
    data, groups = simulate_grouped_data(1, 150)
    data[list(groups)[:20]] *= 1e-4
    data["y"] += 3 * data.v1_25
    results = mp.gam(f"y ~ {terms}", data, offset="o").fit(folds=5)
    assert (results.params[["v0_0", "v0_2", "v1_25"]] != 0).all()


def test_similar_terms_keep_similar_lambdas_unless_starts_is_given():
    data, groups = simulate_grouped_data(2, 150, 120, 0)
    data["y"] = np.random.default_rng(0).normal(size=150) * 2
    data["y"] += (data[list(groups)] / data[list(groups)].std()).iloc[:, ::6].sum(axis=1)
    terms = (" + ".join(list(groups)[start : start + 12]) for start in range(0, 120, 12))
    model = mp.gam("y ~ " + " + ".join(f"lasso({term})" for term in terms), data)
    default, multistart = model.fit(folds=5), model.fit(folds=5, starts=1)
    assert np.log(default.lambdas).std() < 0.1 < np.log(multistart.lambdas).std()
    assert multistart.criterion_value < default.criterion_value


@pytest.mark.parametrize("penalty", ["lasso", "ridge", "sparse_group_lasso"])
def test_only_the_blocks_of_groups_are_pooled_by_default(penalty):
    data, groups = simulate_grouped_data(3, 120)
    model = mp.gam(f"y ~ s(x) + {penalty}('v*', groups=groups, name='v')", data, offset="o")
    table = model.fit(folds=4).lambda_table()
    assert list(table.pooled) == [label != "s(x)" for label in table.index]
    assert model.fit(folds=4, pool=False).spread is None
    assert model.fit(folds=4, tie=[list(table.index[1:])]).spread is None


def test_ties_bounds_and_fixed_lambdas_are_respected():
    labels = ["lasso('v0*')", "lasso('v1*')", "lasso('v2*')"]
    model = mp.gam(THREE_LASSO_FORMULA, simulate_grouped_data(4)[0])
    lambdas = model.fit(tie=[labels[1:]], bounds={labels[0]: (0.5, 0.6)}).lambdas
    assert 0.5 <= lambdas.iloc[0] <= 0.6
    assert lambdas.iloc[1] == lambdas.iloc[2]
    assert model.fit(lambdas={labels[1]: 0.02}).lambdas.iloc[1] == 0.02


def test_smooth_is_tuned_jointly_with_a_lasso():
    data = simulate_grouped_data(5, 200)[0]
    results = mp.gam("y ~ g + s(x) + lasso('v*')", data, offset="o").fit()
    assert 3 < results.edf["s(x)"] < 8
    assert np.mean((results.fittedvalues - data.truth) ** 2) < 0.15


@given(seeds)
def test_fit_is_equivariant_to_scaling_and_shifting(seed):
    data, groups = simulate_grouped_data(seed, 60, 30)
    x_scale, y_scale = 10.0 ** np.random.default_rng(seed).choice([-8, 8], 2)
    transformed = data.assign(y=data.y * y_scale, v0_0=data.v0_0 * x_scale, v0_2=data.v0_2 + 1e8)
    formula = "y ~ enet('v*')" if seed % 2 else "y ~ group_lasso('v*', groups=groups, shared=TRUE)"
    expected = mp.gam(formula, data).fit(folds=3).fittedvalues
    assert_close(mp.gam(formula, transformed).fit(folds=3).fittedvalues / y_scale, expected, 1e-5)


@pytest.mark.parametrize("criterion", ["reml", "gcv", "loo"])
def test_unsupported_criterion_is_rejected_before_fitting(criterion, monkeypatch):
    monkeypatch.delattr(SparseSearch, "run")
    with pytest.raises(mp.ArgumentError, match="'cv' or 'holdout'"):
        mp.gam(THREE_LASSO_FORMULA, simulate_grouped_data(0)[0]).fit(criterion)


def test_constant_response_gives_a_constant_fit():
    results = mp.gam(THREE_LASSO_FORMULA, simulate_grouped_data(0)[0].assign(y=3.0)).fit()
    assert_close(results.fittedvalues, np.full(80, 3.0))
    assert results.converged
    assert results.summary().header["Deviance explained"] == "undefined"


def test_compare_tyings_prefers_free_lambdas():
    comparison = mp.gam(
        THREE_LASSO_FORMULA, simulate_grouped_data(0, 120)[0], offset="o"
    ).compare_tyings(folds=3, inner=3)
    assert comparison.table.error["all free"] < comparison.table.error["one lambda"]


@pytest.mark.parametrize("column_count", [20, 400])
@pytest.mark.parametrize("group_count", [1, 2])
def test_path_search_continues_through_a_flat_region(column_count, group_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, column_count))
    y = x[:, :4] @ [2, 1, 1, 1] + rng.normal(size=500)
    x[:, 0] *= 1000
    model = mp.GAM.from_arrays(
        x, y, standardize=False, groups=np.arange(column_count) * group_count // column_count
    )
    assert model.fit(folds=5, pool=False).criterion_value < 1.5


@pytest.mark.parametrize("seed", range(3))
def test_path_search_selects_the_difference_of_a_collinear_pair(seed):
    z, u, noise, *noise_columns = np.random.default_rng(seed).normal(size=(8, 200))
    model = mp.GAM.from_arrays(
        np.column_stack([z, z + 0.01 * u, *noise_columns]), 3 * z + u + 0.3 * noise
    )
    assert model.fit().criterion_value < 0.12


@pytest.mark.parametrize("penalty", ["lasso", "group_lasso"])
def test_extreme_signals_converge(penalty):
    rng = np.random.default_rng(0)
    x, groups = rng.normal(size=(200, 21)), np.arange(20) // 10
    x, z, mean = x[:, 1:], x[:, 0], x[:, 1:5].sum(axis=1)
    y = mean + rng.normal(size=200)
    assert mp.GAM.from_arrays(x, mean, penalty, groups=groups).fit(folds=3).criterion_value < 1e-10
    reference, shifted = (
        mp.GAM.from_arrays(x, y + effect_size * z, penalty, unpenalized=z).fit(folds=3)
        for effect_size in (0, 1e6)
    )
    assert_close(shifted.params[2:], reference.params[2:], 1e-5)
    uncentered = mp.GAM.from_arrays(x + 100, y + 500, penalty, intercept=False)
    assert uncentered.fit(folds=3, lambdas={"X": 1}).converged


@pytest.mark.parametrize("groups", [None, np.arange(300) % 10], ids=["one", "pooled"])
def test_dense_signal_converges_with_as_many_nonzeros_as_rows(groups):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 300)) + rng.normal(size=(60, 1))
    y = x.sum(axis=1) + rng.normal(size=60)
    with pytest.warns(mp.DataWarning, match="interpolates"):
        results = mp.GAM.from_arrays(x, y, groups=groups).fit(folds=5)
    assert results.converged
    penalty = results.lambdas.to_numpy()[0 if groups is None else groups] * x.std(axis=0)
    scores, theta = x.T @ results.resid / 60 / penalty, results.params.to_numpy()[1:]
    assert np.abs(scores).max() < 1 + 1e-6
    assert_close(scores[theta != 0], np.sign(theta[theta != 0]), 1e-6)
