"""Every smooth type gives the same fit as mgcv for the same formula text."""

import numpy as np
import pytest

import multipen as mp
import r_compat
from tests.helpers import simulate_smooth_data
from tests.r_compat.rscript import evaluate_r

pytestmark = pytest.mark.live

KNOTS = {
    "endpoints": {"t": [0, 1.1]},
    "cycle": {"t": [0, 0.1, 0.3, 0.5, 0.9]},
    "spaced": {"t": np.linspace(-1, 2, 10).round(6).tolist()},
    "points": {"x": np.cos(np.arange(40)).round(6) * 2, "z": np.arange(40) * 7 % 40 / 8},
    "margins": {"x": [-2, -1, 0, 2], "t": [0, 1]},
}
TERMS_WITHOUT_SELECT = [
    "s(t, bs='cc') + s(x, bs='ps')",
    "s(x, bs='ps', m=c(3, 1), k=12) + s(t, bs='ps', m=1) + s(z, bs='ps', m=c(0, 0))",
    "s(x, m=1) + s(t, m=3) + z + s(z, m=c(2, 0))",
    "s(x, z)",
    "s(x, t, m=3, k=20)",
    "s(x, z, t, k=30)",
    "s(h, bs='re') + s(h, x, bs='re') + s(g, h, bs='re') + s(x)",
    "s(h, bs='re', by=a) + s(h, bs='re', by=g) + s(z, bs='re')",
    "te(x, z)",
    "te(x, t, bs=c('tp', 'cc'), k=c(6, 5))",
    "te(x, z, bs='ps', m=list(c(2, 1), c(2, 2)))",
    "te(x, z, bs=c('tp', 'ps'), np=FALSE)",
    "te(x, z, t, k=c(4, 3, 4))",
    "te(x, z, t, d=c(2, 1), k=c(10, 4))",
    "te(x, z, t, d=c(2, 1), k=c(10, 4), m=c(3, 2), bs='tp')",
    "te(x, z, fx=c(FALSE, TRUE), k=c(6, 3))",
    "te(x, g, bs=c('cr', 're'), k=6)",
    "ti(x) + ti(z) + ti(x, z)",
    "s(x) + s(t, bs='cc') + ti(x, t, bs=c('tp', 'cc')) + ti(x, z, bs='ps', mc=c(0, 1))",
    "s(x, by=a) + s(z)",
    "g + s(x, by=g)",
    "s(x, by=g, bs='cr', id=1)",
    "g + s(x) + s(x, by=ordered(g))",
    "g + te(x, z, by=g, k=c(4, 3), id='all')",
    "s(x, id=1, k=8) + s(z, id=1)",
    "te(x, z, id=1, k=4) + te(a, t, id=1)",
    "s(x) + s(z) + te(x, z)",
    "s(x) + s(z) + s(x, z)",
    "te(x, z, k=4) + te(x, t, k=5) + s(t, by=a)",
    "g + s(x, by=g) + te(x, z, by=g, k=3, id=1)",
]
TERMS_WITH_SELECT = [
    "s(x) + s(z, bs='cr') + s(a, bs='ps') + s(t, bs='cc') + s(h, bs='re')",
    "s(x, z) + s(t, m=3)",
    "te(x, z) + s(t, by=a)",
    "s(x) + s(z) + ti(x, z)",
    "g + s(x, by=g, id=1)",
]
CASES = [
    *((terms, False, None) for terms in TERMS_WITHOUT_SELECT),
    *((terms, True, None) for terms in TERMS_WITH_SELECT),
    ("s(t, bs='cc', k=7) + s(x)", False, "endpoints"),
    ("s(t, bs='cc', k=5) + s(x)", False, "cycle"),
    ("s(t, bs='ps') + s(x)", False, "endpoints"),
    ("s(t, bs='ps', k=6) + s(x)", False, "spaced"),
    ("s(x, z, k=15)", False, "points"),
    ("te(x, t, bs=c('cr', 'cc'), k=c(4, 5))", False, "margins"),
    ("s(x, bs='cr', k=5) + te(x, z)", False, None),
    ("s(x) + s(z) + te(x, z)", True, None),
]
METHODS = ["REML", "GCV.Cp"]


def make_data():
    """Return 300 training rows followed by 30 rows scaled up to test extrapolation."""
    data = simulate_smooth_data(0, 330)
    data.loc[300:, ["x", "z", "t"]] *= 1.2
    return data


def format_mgcv_call(terms, select, knots):
    pairs = (
        f"{key} = c({', '.join(map(str, values))})" for key, values in KNOTS.get(knots, {}).items()
    )
    return (
        f"gam(y ~ {terms}, data = d[1:300, ], method = method, select = {str(select).upper()}, "
        f"knots = {'list(' + ', '.join(pairs) + ')' if knots else 'NULL'})"
    )


@pytest.fixture(scope="module")
def mgcv_fits():
    """All of mgcv's fits, from one R process."""
    calls = ",\n".join(f"function(method) {format_mgcv_call(*case)}" for case in CASES)
    code = f"""
        calls <- list({calls})
        do.call(rbind, lapply(seq_along(calls), function(i) do.call(rbind, lapply(
          c('REML', 'GCV.Cp'), function(method) {{
            g <- calls[[i]](method)
            p <- predict(g, d, se.fit = TRUE)
            data.frame(
              case = i - 1, method, fit = p$fit, se = p$se.fit, edf = sum(g$edf),
              score = as.numeric(g$gcv.ubre), size = length(coef(g)),
              terms = paste(sapply(g$smooth, '[[', 'label'), collapse = ' '),
              lambdas = paste(names(g$sp), collapse = ' ')
            )
          }}))))"""
    return dict(list(evaluate_r(code, make_data()).groupby(["case", "method"])))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(map(str, case)))
def test_fit_matches_mgcv(mgcv_fits, case, method):
    (terms, select, knots), data = case, make_data()
    expected = mgcv_fits[CASES.index(case), method].reset_index()
    model = mp.gam(f"y ~ {terms}", data[:300], select=select, knots=KNOTS.get(knots))
    results = model.fit(method)
    assert results.converged
    smooths = [term.label for term in model.prepared.dataset.design.terms if term.kind == "smooth"]
    assert (" ".join(smooths), len(results.params)) == (expected.terms[0], expected["size"][0])
    if "id=" not in terms:
        assert " ".join(results.lambdas.index) == expected.lambdas[0]
    if method == "GCV.Cp" and results.criterion_value < expected.score[0] * (1 - 2e-6):
        # mgcv stopped at a higher local minimum, so compare at multipen's lambdas instead.
        assert r_compat.check_mgcv(results).ok
        return
    prediction = results.get_prediction(data)
    assert (
        np.sqrt(np.mean((prediction.predicted_mean - expected.fit) ** 2))
        < 1e-3 * expected.fit.std()
    )
    assert results.edf_total == pytest.approx(expected.edf[0], abs=0.02)
    np.testing.assert_allclose(prediction.se_mean, expected.se, rtol=0.01)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("te(x, z, lam=c(0, NA), k=4) + s(t, by=g, lam=1e-3)", {}),
        ("s(x, id=1) + s(z, id=1) + s(h, bs='re')", {"select": True}),
        ("s(x, id=1, k=5, bs='cr') + s(z, id=1)", {"knots": {"x": [-2, 0, 1, 2, 5]}}),
        ("g + s(x, id=1, by=g) + s(z, id=1) + s(t, lam=c(0, NA), k=5)", {"select": True}),
        ("s(x) + te(x, z) + te(t, h, bs=c('cc', 're'), k=c(4, NA))", {"weights": "w"}),
    ],
)
def test_valid_fit_passes_the_check(terms, options):
    report = r_compat.check_mgcv(mp.gam(f"y ~ {terms}", make_data(), **options).fit())
    assert report.ok, report
    assert set(report.table.verdict) <= {"agrees", "ours is better"}


def test_subsampled_knots_are_passed_to_mgcv():
    model = mp.gam("y ~ s(x, z, k=12)", simulate_smooth_data(1, 2100))
    assert model.knots["s(x,z)"].shape == (2000, 2)
    report = r_compat.check_mgcv(model.fit())
    assert set(report.table.verdict) == {"agrees"}
    assert "on our knots" in str(report)


def test_sp_conversion_holds_for_every_penalty_type():
    terms = "s(x) + te(x, z) + s(t, bs='cc', by=g) + s(h, bs='re') + s(a, bs='ps') + s(b, c, k=8)"
    results = mp.gam(f"y ~ {terms}", make_data()).fit()
    sp = ", ".join(map(str, r_compat.lambdas_to_sp(results).clip(upper=1e8)))
    code = f"data.frame(fit = fitted(gam(y ~ {terms}, data = d, sp = c({sp}), method = 'REML')))"
    np.testing.assert_allclose(results.fittedvalues, evaluate_r(code, make_data()).fit, atol=1e-4)
