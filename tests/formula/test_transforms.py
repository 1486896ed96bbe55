"""Stateful functions match patsy within the fitted range, and R outside it."""

import numpy as np
import pandas as pd
import patsy
import pytest

import multipen as mp
from tests.helpers import assert_close


@pytest.mark.parametrize(
    "term",
    [
        "bs(x, 6, degree=2, include_intercept=True)",
        "bs(x, df=3, degree=0)",
        "bs(x, knots=[0.5, -1], lower_bound=-3)",
        "bs(np.maximum(x, 0), df=7)",
        "cr(np.round(z), df=4)",
        "cr(x, df=4, constraints='center')",
        "cc(x, df=5, upper_bound=2)",
        "cc(x, knots=[-1, 0, 1], constraints=[1, 2, 3, 4])",
        "center(z)",
        "standardize(z, center=False, ddof=1)",
    ],
)
def test_columns_match_patsy(data, term):
    assert_close(mp.gam(f"y ~ {term}", data).exog, patsy.dmatrix(term, data), 1e-12)


def test_bs_extrapolates_as_in_r():
    # R 4.5: predict(lm(y ~ splines::bs(x, df = 6)), data.frame(x = c(-1, 0.5, 17, 20)))
    x = np.arange(1, 21) ** 2 / 25
    results = mp.gam("y ~ bs(x, df=6)", {"x": x, "y": np.sin(x / 2)}).fit()
    assert_close(
        results.predict({"x": [-1, 0.5, 17, 20]}),
        [-0.2304580242974, 0.23866536077889, 0.70278878773466, -3.1792678997091],
        1e-10,
    )


def test_bs_is_continuous_at_a_maximum_that_is_also_a_knot(data):
    with pytest.warns(mp.AliasingWarning):
        results = mp.gam("y ~ bs(x, df=7)", data.assign(x=data.x.clip(upper=0))).fit()
    assert np.ptp(results.predict({"x": [-1e-9, 0, 1e-9]})) < 1e-6


@pytest.mark.parametrize(
    "template",
    [
        "scale({})",
        "poly({}, 2)",
        "bs({}, df=4)",
        "cr({}, df=3, constraints='center')",
        "scale(cbind({}, x))",
        "I({0} - mean({0}))",
        "I({0} / sd({0}) + max({0}))",
        "I({0} - np.median({0}))",
        "poly(center({}), 2)",
    ],
)
def test_one_nan_inside_a_stateful_function_drops_one_row(data, template):
    data.loc[5, "z"], formula = -1.0, "y ~ " + template.format("log(z)")
    with pytest.warns(mp.DataWarning, match="in 1 of the rows"):
        results = mp.gam(formula, data).fit()
    assert_close(results.model.exog, mp.gam(formula, data.drop(5)).exog)
    assert list(np.flatnonzero(results.predict(data).isna())) == [5]
    assert results.predict(data[5:6]).isna().all()


@pytest.mark.parametrize("term", ["scale({})", "standardize({})", "poly({}, 1)", "bs({}, 4)"])
@pytest.mark.parametrize("argument", ["0 * z", "(z + 30) - z"])
def test_constant_argument_is_rejected(data, term, argument):
    with pytest.raises(mp.FormulaError, match="is constant"):
        mp.gam("y ~ " + term.format(argument), data)


def test_centered_constant_has_no_rounding_error(data):
    assert not mp.gam("y ~ center((z + 30) - z)", data).exog.iloc[:, 1].any()


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("bs(x, df=100000)", "df must be a whole number from 3 to 2,000, not 100000"),
        ("cr(x, df=1e9)", "df must be a whole number"),
        ("cc(x, df=100000)", "df must be a whole number"),
        ("poly(x, 100000)", "degree must be a whole number"),
        ("cr(x, df=2)", "needs an interior knot"),
        ("bs(x, knots=9)", "knots must lie from"),
        ("scale(x, centre=FALSE)", r"scale\(\) has no option 'centre'. Did you mean 'center'"),
        ("scale(log(0 * z))", r"log\(0 \* z\) is infinite"),
        ("center(x, 1)", "at most 1 argument"),
        ("relevel(g)", "needs the argument ref"),
        ("pmax(x, 'a')", "needs numbers, but got 'a'"),
        ("I(x + c(1, 2))", "one value or one for each row"),
        ("I(x - np.mean([x, z]))", "a list can only hold constants"),
        ("C(g, 'Sum')", "without quotes"),
        ("C(g, Treatment('zz'))", "does not match the 3 levels"),
        ("C(g, [[1, 2], [3, 4]])", "does not match the 3 levels"),
        ("np.log(z, x)", "takes 1 argument, but received 2"),
        ("np.log(g)", "needs numbers, but got labels"),
        ("s(x, by='g')", "without quotes"),
        ("s(x, by=g:z)", "needs two factors"),
    ],
)
def test_invalid_argument_raises_specific_error(data, term, message):
    with pytest.raises(mp.MultipenError, match=message):
        mp.gam(f"y ~ {term}", data)


def test_by_interaction_equals_a_combined_factor(data, tmp_path):
    data["h"] = pd.Categorical(np.where(data.a > 0, "low", "high"), ["low", "high"])
    data = data.query("g != 'r' or h != 'high'")
    cells = ["p:low", "p:high", "q:low", "q:high", "r:low"]
    data = data.assign(cell=pd.Categorical(data.g + ":" + data.h.astype(str), cells))
    results, expected = (
        mp.gam(f"y ~ g + h + s(x, k=5, by={by})", data).fit() for by in ("g:h", "cell")
    )
    assert list(results.lambdas.index) == [f"s(x):g:h{cell}" for cell in cells]  # as in mgcv
    results.save(tmp_path / "model.multipen")
    new_data = data.drop(columns="cell").iloc[::-7].astype({"h": str})
    assert_close(
        mp.load(tmp_path / "model.multipen").predict(new_data),
        expected.fittedvalues[new_data.index],
    )
    with pytest.raises(mp.DataError, match="g:h has the level 'r:high'"):
        results.predict({"x": 0, "g": "r", "h": "high"})
