"""Fitting, tuning and reporting with families other than the identity-link Gaussian."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.integrate import quad
from sklearn.linear_model import LogisticRegression

import multipen as mp
from multipen.solvers.problem import LeastSquaresProblem
from tests.families.simulation import (
    REPRESENTATIVE_FAMILIES,
    F,
    ReferenceGLM,
    make_model_and_data,
    simulate_glm_data,
    simulate_response,
)
from tests.helpers import CRITERIA, assert_close, simulate_grouped_data

LOG_LAMBDAS = np.array([-9.0, -7.0, -3.0])


def assert_gradient_matches(results, log_lambdas, tolerance=1e-6, h=1e-4):
    steps = h * np.eye(len(log_lambdas))
    differences = [
        results.objective(log_lambdas + step)[0] - results.objective(log_lambdas - step)[0]
        for step in steps
    ]
    assert_close(results.objective(log_lambdas)[1], np.array(differences) / (2 * h), tolerance)


@pytest.mark.parametrize("family", REPRESENTATIVE_FAMILIES, ids=str)
class TestEveryFamily:
    @pytest.mark.parametrize("criterion", CRITERIA)
    def test_tuning_converges_to_a_minimum_with_exact_gradients(self, family, criterion):
        results = make_model_and_data(family)[0].fit(
            criterion, **{"folds": 3} if criterion == "cv" else {}
        )
        assert results.converged
        assert_gradient_matches(results, LOG_LAMBDAS)
        log_lambdas, bounds = (
            np.log(results.lambdas.to_numpy()),
            np.log(results.bounds.to_numpy().T),
        )
        assert results.objective(log_lambdas)[0] == pytest.approx(results.criterion_value, 1e-7)
        neighbor_values = [
            results.objective((log_lambdas + step).clip(*bounds))[0]
            for step in np.vstack([np.eye(3), -np.eye(3)]) / 5
        ]
        assert results.criterion_value <= min(neighbor_values) + 1e-7 * abs(results.criterion_value)

    def test_anscombe_residuals_match_quadrature(self, family):
        model, data = make_model_and_data(family, 2, 120)
        results = model.fit()

        def compute_integrand(t):
            return results.family.compute_variance(np.array([t]))[0][0] ** (-1 / 3)

        rows = zip(model.endog, results.fittedvalues, data.w / results.scale, strict=True)
        expected = [
            quad(compute_integrand, mean, y)[0] * (w * compute_integrand(mean)) ** 0.5
            for y, mean, w in rows
        ]
        assert_close(results.resid_anscombe, expected, 1e-6)

    def test_fits_and_held_out_losses_match_scipy(self, family):
        model, data = make_model_and_data(family, 1, 300)
        reference, lambdas = (
            ReferenceGLM(model, data),
            dict(zip(model.penalties, np.exp(LOG_LAMBDAS), strict=True)),
        )
        results = model.fit(folds=2, lambdas=lambdas)
        start = results.params.to_numpy()
        assert_close(
            reference.x @ start,
            reference.x @ reference.minimize_deviance(np.exp(LOG_LAMBDAS), 1.01 * start),
            1e-5,
        )
        fold_coefficients = [
            reference.minimize_deviance(np.exp(LOG_LAMBDAS), start, rows)
            for rows in results.splits.held_out[::-1]
        ]
        with np.errstate(invalid="ignore"):
            pairs = zip(fold_coefficients, results.splits.held_out, strict=True)
            loss = sum(reference.compute_deviances(theta)[rows].sum() for theta, rows in pairs)
        if np.isnan(loss):  # a held-out mean is negative
            assert results.criterion_value > 1e6
        else:
            assert results.criterion_value == pytest.approx(loss / 300, 1e-5)
        averaged = model.fit(folds=2, lambdas=lambdas, final="average")
        assert_close(
            reference.x @ averaged.params, reference.x @ np.mean(fold_coefficients, axis=0), 1e-5
        )

    def test_postfit_methods_and_copying_work(self, family):
        results = make_model_and_data(family, 2)[0].fit(validation=0.3, final="train")
        assert family.name in str(results.summary())
        assert results.nobs == 105
        exact = results.error_decomposition("truth")["estimate"]
        assert 0 <= exact.tuning_cost <= exact.selected_risk < exact.noise
        assert (results.group_table().edf > 0).all()
        assert results.path([1]).criterion[1] == pytest.approx(results.criterion_value)
        for copied in (pickle.loads(pickle.dumps(results)), copy.deepcopy(results)):
            assert copied.predict().equals(results.predict())

    @pytest.mark.parametrize("term", ["enet", "sparse_group_lasso"])
    def test_sparse_terms_converge_and_select_the_signal(self, family, term):
        data, groups = simulate_grouped_data(0, 400, 30)
        data["y"] = simulate_response(
            family, (data.truth - data.o).to_numpy() / 2, np.random.default_rng(0)
        )[0]
        model = mp.gam(
            f"y ~ g + s(x, k=5) + {term}('v*', groups=groups)", data, family, weights="w"
        )
        results = model.fit(folds=3)
        assert results.converged
        assert "non-zeros" in str(results.summary())
        assert (results.params[["v0_0", "v0_2"]] != 0).all()
        if family.name not in ("inverse_gaussian", "gaussian"):  # their deviances are not convex
            assert_gradient_matches(results, np.log(results.lambdas.to_numpy()) - 0.1, 1e-3, 1e-5)


@pytest.mark.parametrize(
    "family",
    [sm.families.Binomial(), sm.families.Poisson(), sm.families.Gamma(sm.families.links.Log())],
    ids=lambda family: type(family).__name__,
)
def test_parametric_model_matches_statsmodels(family):
    model, data = make_model_and_data(mp.families.as_family(family), formula="y ~ x + g")
    results = model.fit()
    reference = sm.GLM(data.y, model.exog, family, offset=data.o, var_weights=data.w).fit(
        tol=1e-13, scale=results.scale
    )
    for name in (
        "params",
        "bse",
        "deviance",
        "null_deviance",
        "fittedvalues",
        "resid_anscombe",
        "resid_deviance",
        "resid_pearson",
        "resid_working",
    ):
        assert_close(getattr(results, name), getattr(reference, name), 1e-6)
    if not results.family.has_scale:
        assert_close(results.pvalues, reference.pvalues, 1e-6)
        assert_close(results.t_test("x = 0.1").pvalue, reference.t_test("x = 0.1").pvalue, 1e-6)
        assert_close(
            results.wald_test(np.eye(4)[1:3]).pvalue,
            reference.wald_test(np.eye(4)[1:3], scalar=True).pvalue,
            1e-6,
        )
        expected = reference.get_prediction(model.exog, offset=data.o).summary_frame()
        assert_close(results.get_prediction().summary_frame().iloc[:, :4], expected, 1e-6)


def test_leave_one_out_approximates_refits():
    model, data = make_model_and_data(F.Poisson(), n=60)
    lambdas = dict(zip(model.penalties, np.exp(LOG_LAMBDAS + 2), strict=True))
    exact = model.fit(folds=60, lambdas=lambdas).criterion_value
    results = model.fit("loo", lambdas=lambdas)
    assert results.criterion_value == pytest.approx(exact, 0.01)
    assert "one Newton step" in str(results.summary())


def test_logistic_lasso_matches_scikit_learn():
    data, groups = simulate_grouped_data(1, 100, 60)
    x, y = data[list(groups)], data.y > data.y.median()
    model = mp.GAM.from_arrays(x, y, family="binomial", standardize=False)
    reference = LogisticRegression(
        C=1 / (100 * 0.05), l1_ratio=1, solver="saga", tol=1e-12, max_iter=10**5
    )
    if reference.get_params().get("penalty") == "l2":  # before 1.8, l1_ratio is not enough
        reference.set_params(penalty="elasticnet")
    reference.fit(x, y)
    assert_close(model.fit(folds=2, lambdas={"X": 0.05}).params[1:], reference.coef_[0], 1e-6)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_kernel_form_matches_the_normal_equations(criterion, monkeypatch):
    data, groups = simulate_grouped_data(2, 40, 180)
    data["y"] = simulate_response(F.Poisson(), data.truth.to_numpy(), np.random.default_rng(0))[0]
    model = mp.gam("y ~ x + ridge('v*', groups=groups, name='v')", data, "poisson", weights="w")
    lambdas = {"v[a]": 1.0, "v[b]": 5.0, "v[c]": 20.0}
    kernel = model.fit(criterion, lambdas=lambdas)
    assert kernel.final_fit.problem.uses_kernels
    assert_gradient_matches(kernel, np.log(kernel.lambdas.to_numpy()), 1e-5)
    values = [getattr(kernel, name) for name in ("params", "bse", "edf", "criterion_value")]
    monkeypatch.setattr(LeastSquaresProblem, "uses_kernels", False)
    monkeypatch.setattr("multipen.design.column_reduction.MIN_COLUMNS_PER_ROW", np.inf)
    reference = model.fit(criterion, lambdas=lambdas)
    for value, name in zip(values, ("params", "bse", "edf", "criterion_value"), strict=True):
        assert_close(value, getattr(reference, name), 1e-6)


def test_custom_quadratic_penalty_matches_ridge():
    class SquaredNorm:
        def value(self, theta):
            return theta @ theta / 2

        def gradient(self, theta):
            return theta

        def hessian(self, theta):
            return np.eye(len(theta))

    data, custom_penalty = simulate_glm_data(F.NegativeBinomial()), SquaredNorm()
    results = mp.gam("y ~ penalized(a + x, penalty=custom_penalty)", data, "poisson").fit(folds=3)
    assert_close(
        results.params, mp.gam("y ~ ridge(a + x)", data, "poisson").fit(folds=3).params, 1e-4
    )
    assert (
        mp.gam("y ~ penalized(a + x, penalty=custom_penalty)", data, "nb").fit(folds=3).family.theta
        < 10
    )


@pytest.mark.parametrize(
    ("family", "name", "bounds"), [("nb", "theta", (2.3, 4)), ("tw", "power", (1.25, 1.42))]
)
def test_family_parameter_is_estimated(family, name, bounds):
    data = simulate_glm_data(mp.families.as_family(family), n=1500)
    model = mp.gam("y ~ s(x) + a + g", data, family)
    results = model.fit()
    value = getattr(results.family, name)
    assert bounds[0] < value < bounds[1]
    assert getattr(model.family, name) is None
    for factor in (0.99, 1.01):
        fixed = mp.gam("y ~ s(x) + a + g", data, type(model.family)(value * factor)).fit()
        assert fixed.criterion_value > results.criterion_value
    assert getattr(model.fit(folds=3).family, name) == pytest.approx(value)
    assert (
        bounds[0]
        < getattr(mp.gam("y ~ s(x) + lasso(a + g)", data, family).fit(folds=3).family, name)
        < bounds[1]
    )


def test_negative_binomial_reduces_to_poisson_without_overdispersion():
    data = simulate_glm_data(F.Poisson(), 3, 300)
    data["y"] = np.random.default_rng(0).binomial(20, data.truth / 20)
    assert_close(
        *(
            mp.gam("y ~ s(x) + a + g", data, family).fit().fittedvalues
            for family in ("nb", "poisson")
        ),
        1e-4,
    )


def test_binomial_response_encodings_give_the_same_fit():
    data = simulate_glm_data(F.Binomial(), n=200)
    data["x"] = data.x.round(1)
    reference = mp.gam("y ~ s(x, bs='cr')", data, "binomial").fit()
    labels = data.y.map({0: "No", 1: "yes"})
    for response in (data.y == 1, labels, pd.Categorical(labels, ["unused", "No", "yes"])):
        results = mp.gam("y ~ s(x, bs='cr')", data.assign(y=response), "binomial").fit()
        assert_close(results.fittedvalues, reference.fittedvalues)
    assert "chance of: y = yes" in str(results.summary())
    counts = data.groupby("x").y.agg(["sum", "count", "mean"]).reset_index()
    counts.loc[len(counts)] = [9, 0, 0, 0]  # no trials
    cbind_fit = mp.gam("cbind(sum, count - sum) ~ s(x, bs='cr')", counts, "binomial").fit()
    proportion_fit = mp.gam("`mean` ~ s(x, bs='cr')", counts, "binomial", weights="count").fit()
    assert cbind_fit.nobs == len(counts) - 1
    assert cbind_fit.llf == pytest.approx(proportion_fit.llf)
    for results in (cbind_fit, proportion_fit):
        assert_close(results.predict(data), reference.fittedvalues, 1e-4)


def test_exposure_is_equivalent_to_a_log_offset():
    data = simulate_glm_data(F.Poisson())
    train, validation = data[:100], data[100:]
    exposure_fit = mp.gam(
        "y ~ s(x) + ridge(.)", train[["y", "x", "a", "w"]], "poisson", exposure="w"
    ).fit(validation=validation)
    offset_fit = mp.gam("y ~ s(x) + ridge(a) + offset(log(w))", train, "poisson").fit(
        validation=validation
    )
    assert_close(exposure_fit.predict(validation), offset_fit.predict(validation))
    assert_close(
        exposure_fit.predict(validation, exposure=2),
        2 * offset_fit.predict(validation) / validation.w,
    )
    array_fit = mp.gam("y ~ s(x)", data, "poisson", exposure=data.w.to_numpy()).fit()
    with pytest.raises(mp.ArgumentError, match="exposure="):
        array_fit.predict(validation)
    with pytest.raises(mp.DataError, match="positive"):
        mp.gam("y ~ s(x)", data, "poisson", exposure=0 * data.w)


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("poisson", -1, "zero or more"),
        ("gamma", 0, "positive"),
        ("binomial", 2, "cbind"),
        ("binomial", "g", "two levels"),
    ],
)
def test_response_outside_the_support_is_rejected(data, family, y, message):
    with pytest.raises(mp.DataError, match=message):
        mp.gam("y ~ s(x)", data.assign(y=data.get(y, y)), family)


@pytest.mark.parametrize("criterion", ["reml", "gcv", "loo"])
def test_separation_by_a_smooth_gives_one_warning(criterion):
    data = simulate_glm_data(F.Binomial()).eval("y = 1.0 * (abs(x) > 1)")
    with pytest.warns(mp.SeparationWarning, match=r"s\(x\)") as caught:
        assert np.isfinite(mp.gam("y ~ s(x) + a + g", data, "binomial").fit(criterion).params).all()
    assert len(caught) == 1


@pytest.mark.parametrize("family", ["poisson(identity)", "poisson(sqrt)", "binomial(log)"])
@pytest.mark.filterwarnings("ignore::multipen.ConvergenceWarning")
def test_optimum_on_the_boundary_of_valid_means_gives_a_valid_fit(family):
    """The Laplace approximation is unstable at the boundary, but the fit is valid."""
    data = simulate_glm_data(F.Binomial()).eval("y = (x > 0) | ((x > -1) & (y > 0))")
    results = mp.gam("y ~ s(x, k=5)", data, family).fit()
    assert results.fittedvalues.between(0, results.family.max_mean).all()
    assert results.deviance_explained > 0.4


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    ("family", "expression", "name"),
    [
        ("binomial", "y = y * (g != 'r')", r"g\[T.r\]"),
        ("poisson", "y = y * (g != 'r')", r"g\[T.r\]"),
        ("binomial", "y = 1.0 * (a > 0)", "'a'"),
        ("binomial", "y = 0 * y", "Intercept"),
    ],
)
def test_separation_gives_finite_output_and_one_warning(criterion, family, expression, name):
    data = simulate_glm_data(F.Binomial()).eval(expression)
    with pytest.warns(mp.SeparationWarning, match=name) as caught:
        results = mp.gam("y ~ s(x) + a + g", data, family).fit(criterion)
    assert len(caught) == 1
    assert np.isfinite([*results.params, *results.bse, results.aic]).all()
    assert "Scale" in str(results.summary())


@pytest.mark.parametrize(
    "family",
    [F.Gamma(), F.Gamma("log"), F.InverseGaussian(), F.QuasiPoisson(), F.Tweedie()],
    ids=str,
)
@pytest.mark.parametrize("criterion", ["reml", "gcv", "cv"])
@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_fit_is_equivariant_to_response_scaling(family, criterion, factor):
    data = simulate_glm_data(family)
    fits = [
        mp.gam("y ~ s(x) + a", frame, family).fit(criterion)
        for frame in (data, data.assign(y=factor * data.y))
    ]
    assert_close(fits[1].fittedvalues / factor, fits[0].fittedvalues, 1e-4)


@pytest.mark.parametrize("family", ["poisson", "gamma", "nb", "tw"])
def test_constant_response_gives_a_constant_fit(data, family):
    results = mp.gam("y ~ s(x) + ridge(a)", data.assign(y=3.0), family).fit()
    assert_close(results.fittedvalues, np.full(120, 3.0), 1e-7)
    assert str(results.family) in str(results.summary())
    assert np.isnan(results.deviance_explained)


@pytest.mark.parametrize("criterion", ["cv", "loo"])
def test_fit_converges_with_a_single_row_level(criterion):
    data = simulate_glm_data(F.Gamma())
    data.loc[0, "g"] = "lone"
    assert mp.gam("y ~ s(x) + g", data, F.Gamma("log")).fit(criterion).converged


def test_pooling_and_nested_cv_converge():
    model = make_model_and_data(F.Poisson(), formula="y ~ s(x) + s(z) + s(a)")[0]
    assert model.fit(pool=True).spread > 0
    table = model.compare_tyings(["all", None], folds=3).table
    assert table.converged.all()
    assert table.error.between(1.5, 3.5).all()


@pytest.mark.parametrize("family", [*REPRESENTATIVE_FAMILIES[3:], F.Binomial()], ids=str)
def test_intervals_cover_new_observations(family):
    results = mp.gam("y ~ s(x) + a + g", simulate_glm_data(family, 5, 600), family).fit()
    new_data = simulate_glm_data(family, 6, 3000)
    interval = results.get_prediction(new_data).conf_int(obs=True, alpha=0.1)
    coverage = new_data.y.between(interval.lower, interval.upper).mean()
    assert coverage > 0.87
    assert coverage < 0.93 or (new_data.y % 1 == 0).any()


@pytest.mark.parametrize("family", [F.Binomial(), F.Gamma("log"), F.NegativeBinomial()], ids=str)
@pytest.mark.parametrize("criterion", ["reml", "gcv", "loo", "holdout"])
def test_large_data_code_paths_give_the_same_fit(family, criterion, monkeypatch):
    model = make_model_and_data(family, 0, 2500, "y ~ s(x) + s(a, k=4) + g")[0]
    expected = model.fit(criterion)
    for name in (
        "multipen.tuning.glm_search.MAX_SMALL_OPERATIONS",
        "multipen.solvers.glm.newton.MIN_QUASI_NEWTON_OPERATIONS",
        "multipen.solvers.model_matrix.MAX_CACHED_CELLS",
    ):
        monkeypatch.setattr(name, 0)
    monkeypatch.setattr("multipen.solvers.model_matrix.BLOCK_CELLS", 1000)
    actual = model.fit(criterion)
    assert actual.converged
    assert_close(actual.fittedvalues, expected.fittedvalues, 1e-3)
    assert actual.edf_total == pytest.approx(expected.edf_total, abs=0.02)


@pytest.mark.filterwarnings("ignore::multipen.SeparationWarning")
def test_scale_is_finite_when_a_mean_rounds_to_one():
    data = simulate_glm_data(F.Binomial())
    data.loc[0, ["a", "y"]] = 50, 1
    results = mp.gam("y ~ a", data, F.QuasiBinomial("cloglog")).fit()
    assert 0.8 < results.scale < 1.2


@pytest.mark.parametrize("criterion", ["reml", "gcv"])
def test_separation_warning_names_the_smooth_that_isolates_one_event(criterion):
    data = simulate_glm_data(F.Binomial(), 0, 300)
    data["y"] = (
        data.y.where(data.g != "r", data.index == data.x[data.g == "r"].abs().idxmin()) * 1.0
    )
    with pytest.warns(mp.SeparationWarning, match=r"s\(x\):gr") as caught:
        mp.gam("y ~ g + s(x, by=g)", data, "binomial").fit(criterion, lambdas={"s(x):gr": 1e-14})
    assert len(caught) == 1


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_fit_succeeds_when_a_training_fold_has_no_events(data, family):
    data["y"] = 1.0 * (data.index < 5)
    results = mp.gam("y ~ s(x)", data, family).fit(folds=data.index // 30)
    assert results.fittedvalues.mean() == pytest.approx(data.y.mean())


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_non_integer_counts_give_a_warning(data, family):
    with pytest.warns(mp.DataWarning, match=f"quasi{family}"):
        mp.gam("y ~ x", data.assign(y=data.w / 4), family)


def test_digit_strings_are_factor_levels_in_random_effects_and_by():
    data = simulate_glm_data(F.Poisson())
    data["site"], data["arm"] = (data.index % 12).map("{:03d}".format), (data.index % 5).astype(str)
    formula = "y ~ arm + s(x, by=arm, k=4) + s(site, bs='re')"
    expected = mp.gam(
        formula, data.astype({"site": "category", "arm": "category"}), "poisson"
    ).fit()
    results = mp.gam(formula, data, "poisson").fit()
    assert_close(results.predict(data), expected.fittedvalues)


@pytest.mark.parametrize("pool", [False, True])
def test_trace_has_a_separate_run_per_family_parameter_value(pool):
    data = simulate_glm_data(F.NegativeBinomial(3))
    trace = mp.gam("y ~ s(x, k=6) + s(z, k=5)", data, "nb").fit(pool=pool).trace
    assert trace["run"].is_monotonic_increasing
    assert trace["run"].nunique() > 1
    assert (trace.groupby("run")["origin"].nunique() == 1).all()


def test_exactly_fitted_row_has_zero_anscombe_residual():
    data = {"g": list("aabbcc"), "y": [1, 3, 2, 2, 4, 9]}
    for family in ("gaussian", "gamma", "poisson"):
        assert np.abs(mp.gam("y ~ g", data, family).fit().resid_anscombe[2:4]).max() < 1e-7


@pytest.mark.parametrize("seed", range(6))
def test_lasso_satisfies_kkt_conditions_with_a_nonconvex_deviance(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(120, 30))
    y = rng.wald(np.exp(0.4 * x[:, 0] - 0.3 * x[:, 1]), 3)
    results = mp.GAM.from_arrays(x, y, family="inverse_gaussian(log)").fit()
    mean, theta = results.fittedvalues.to_numpy(), results.params.to_numpy()[1:]
    scores = (y - mean) / mean**2 @ x / x.std(axis=0) / (120 * results.lambdas.iloc[0])
    assert results.converged
    assert (
        np.abs(np.where(theta, scores - np.sign(theta), scores - scores.clip(-1, 1))).max() < 1e-6
    )
