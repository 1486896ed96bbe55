"""Formulas have R's semantics, and also accept patsy's syntax."""

import numpy as np
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import multipen as mp
from tests.helpers import assert_close, simulate_data


@pytest.mark.parametrize(
    ("terms", "patsy_terms"),
    [
        ("(a + b + c)^2", "(a + b + c)**2"),
        ("a * g - a", "a * g - a"),
        ("g / a", "g / a"),
        ("a %in% g", "a:g"),
        ("-1 + g + a", "0 + g + a"),
        ("0 + a:g", "0 + a:g"),
        ("a^2", "a"),
        ("factor(a > 0):g", "C(a > 0):g"),
        ("ordered(g)", "C(g, Poly)"),
        ("relevel(factor(g), ref='q')", "C(g, Treatment('q'))"),
        ("relevel(g, ref=3)", "C(g, levels=['r', 'p', 'q'])"),
        ("C(g, Sum) * a", "C(g, Sum) * a"),
        ("C(g, levels=['r', 'q', 'p'])", "C(g, levels=['r', 'q', 'p'])"),
        ("Q('a') + np.log(z) + standardize(b)", "a + np.log(z) + standardize(b)"),
        ("bs(x, df=5)", "bs(x, df=5)"),
    ],
)
def test_parametric_columns_match_patsy(data, terms, patsy_terms):
    assert_close(mp.gam(f"y ~ {terms}", data).exog, patsy.dmatrix(patsy_terms, data))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("I(n^2)", lambda d: d.n**2),
        ("I(n^30)", lambda d: d.n.astype(float) ** 30),
        ("I(-n^2)", lambda d: -(d.n**2)),
        ("I(2^-n)", lambda d: 0.5**d.n),
        ("I(3 * n %% 2L)", lambda d: 3 * (d.n % 2)),
        ("I(a > 0 & b < 0 | !n == 2)", lambda d: ((d.a > 0) & (d.b < 0)) | (d.n != 2)),
        ("I((a > 0) + (b > 0))", lambda d: (d.a > 0) * 1 + (d.b > 0)),
        ("I(n %in% 1:3)", lambda d: d.n.between(1, 3)),
        ("I(g %in% c('p', \"r\"))", lambda d: d.g != "q"),
        ("ifelse(g == 'p', a, .5e1)", lambda d: d.a.where(d.g == "p", 5)),
        ("log(z, base=2)", lambda d: np.log2(d.z)),
        ("round(b, -1)", lambda d: d.b.round(-1)),
        ("I(a / max(a, 9, na.rm=TRUE))", lambda d: d.a / 9),
        ("pmax(a, 0, b)", lambda d: d[["a", "b"]].max(axis=1).clip(0)),
        ("scale(a)", lambda d: (d.a - d.a.mean()) / d.a.std()),
        ("sin(2 * pi * x.1)", lambda d: np.sin(2 * np.pi * d["x.1"])),
    ],
)
def test_expression_values_match_r(data, expression, expected):
    data = data.assign(n=np.arange(120) % 7, **{"x.1": data.x})
    assert_close(mp.gam(f"y ~ {expression}", data).exog.iloc[:, 1], expected(data))


def test_poly_equals_orthonormalized_powers(data):
    q, r = np.linalg.qr(np.vander(data.z, 4, increasing=True))
    assert_close(mp.gam("y ~ poly(z, 3)", data).exog.iloc[:, 1:], (q * np.sign(np.diag(r)))[:, 1:])
    assert_close(
        mp.gam("y ~ poly(z, 2, raw=TRUE)", data).exog, np.vander(data.z, 3, increasing=True)
    )


def test_term_and_coefficient_labels_are_normalized(data):
    formula = (
        "y ~ s(log(z),k=5L) + s(I(x/2)) + ridge(a+g, lam=1) + s(b, name='custom') + C(g)*c + I(w^2)"
    )
    results = mp.gam(formula, data).fit()
    assert list(results.lambdas.index) == ["s(log(z))", "s(I(x/2))", "ridge(a + g)", "custom"]
    assert {"C(g)[T.q]:c", "I(w^2)", "s(log(z)).4", "g[p]", "a"} <= set(results.params.index)


@pytest.mark.parametrize(
    "name", ["C", "s", "T", "class", "lambda", "größe", "Solar.R", "log", "np"]
)
def test_reserved_and_non_ascii_column_names_are_supported(data, name):
    expected = mp.gam("y ~ s(x) + log(z) + C(g)", data).fit().fittedvalues
    results = mp.gam(f"y ~ s({name}) + log(z) + C(g)", data.rename(columns={"x": name})).fit()
    assert results.fittedvalues.equals(expected)


def test_quoted_names_are_supported(data):
    renamed = data.rename(columns={"x": "a b", "y": "1~y", "z": "it's"})
    results = mp.gam('`1~y` ~ s(`a b`) + Q("it\'s")', renamed).fit()
    assert results.fittedvalues.equals(mp.gam("y ~ s(x) + z", data).fit().fittedvalues)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ .", ["a", "b1", "b2", "x"]),
        ("y ~ . - b1 + I(a^2)", ["a", "b2", "x", "I(a^2)"]),
        ("y ~ . + ridge('b*')", ["a", "x", "b1", "b2"]),
        ("log(y + 9) ~ I(a^2) + ridge(.)", ["I(a^2)", "b1", "b2", "x"]),
        ("y ~ ridge(.) + ridge('b?')", ["a", "x", "b1", "b2"]),
        ("y ~ ridge('*' - x)", ["a", "b1", "b2"]),
        ("y ~ a + ridge(a + x)", ["a", "ridge(a + x).a", "x"]),
    ],
)
def test_wildcards_exclude_response_and_weights(data, formula, names):
    data = data[["y", "a", "b", "c", "x", "w"]].rename(columns={"b": "b1", "c": "b2"})
    assert list(mp.gam(formula, data, weights="w").exog)[1:] == names


def test_constants_are_captured_once_from_caller_scope(data):
    k, cut = 5, 0.5
    results = mp.gam("y ~ s(x, k=k) + I(a > cut)", data.assign(k=1)).fit()
    k, cut = k + 1, cut + 1
    assert len(results.params) == 6
    assert_close(results.predict(data), results.fittedvalues)


def test_option_accepts_quoted_variable_name(data):
    size = 5
    assert mp.gam("y ~ s(x, k=Q('size'))", data).exog.shape[1] == size


def test_vector_outside_the_frame_is_rejected(data):
    ages = data.x.to_numpy()
    with pytest.raises(mp.FormulaError, match=r"no column 'ages'.*'age'"):
        mp.gam("y ~ s(ages)", data.assign(age=ages))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ x", "a response"),
        ("y ~ s(x", r"expected '\)'"),
        ("y ~ a b", "backticks"),
        ("y ~ d$x", r"found '\$'"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nesting"),
        ("y ~ 2 * x", r"wrap it in I\(\)"),
        ("y ~ 0", "no terms"),
        ("y ~ y + x", "also a term"),
        ("y ~ lgo(z)", "Did you mean 'log'"),
        ("y ~ s(x, bss='cr')", "Did you mean 'bs'"),
        ("y ~ s(x, bs=ts)", "put text in quotes"),
        ("y ~ s(x, bs='ad')", "bs='ad' is not supported"),
        ("y ~ s(x^2)", r"Wrap it in I\(\)"),
        ("y ~ x:z + x:g", "Add the term x,"),
        ("y ~ s(x, sp=1)", "another scale"),
        ("y ~ s(x, k=1e6)", "limit of 2,000"),
        ("y ~ s(x, k=121)", "only 120 distinct"),
        ("y ~ s(x) + s(x, k=5)", "name="),
        ("y ~ s(x):g", "term of its own"),
        ("y ~ t2(x, z)", r"t2\(\) terms"),
        ("y ~ (1 | g)", "Random effects"),
        ("y ~ s(g)", "must be numeric"),
        ("g ~ x", "must be numeric"),
        ("y ~ log(g)", "labels"),
        ("y ~ relevel(g, ref=0)", "a position from 1 to 3"),
        ("y ~ relevel(g, ref='unknown')", "a level in quotes"),
        ("y ~ ridge('gene_*')", "No column matches"),
        ("y ~ ridge(a, b)", r"Join columns with '\+'"),
        ("y ~ . + ridge(.)", "Only one term"),
    ],
)
def test_invalid_formulas_raise_specific_errors(data, formula, message):
    with pytest.raises(mp.MultipenError, match=message):
        mp.gam(formula, data)


ATOMS = st.sampled_from(
    ["x", "z", "a", "g", ".", "0", "1", "2", "'[ab]'", "TRUE", "NULL", "unknown", "c()"]
)
CALLS = [
    "s",
    "te",
    "ti",
    "ridge",
    "I",
    "log",
    "factor",
    "C",
    "poly",
    "offset",
    "scale",
    "c",
    "mean",
    "bs",
    "ifelse",
    "np.sort",
    "Sum",
    "relevel",
]
OPTIONS = ["", "", "", ", 2", ", k=4", ", k=g", ", lam=0", ", bs='cr'", ", name=1", ", g"]
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from([*"++-*:/^>", "%in%"]), inner)
        | st.builds(
            "{}({}{})".format, st.sampled_from([*CALLS, ""]), inner, st.sampled_from(OPTIONS)
        )
    ),
    max_leaves=5,
)


@pytest.mark.filterwarnings("ignore::multipen.MultipenWarning")
def test_any_formula_fits_or_raises_multipen_error():
    data, fitted_terms = simulate_data(0, 40), set()

    @given(terms=EXPRESSIONS)
    @settings(max_examples=1500)
    def check_formula(terms):
        try:
            results = mp.gam(f"y ~ {terms}", data).fit()
        except mp.MultipenError:
            return
        assert np.isfinite(results.fittedvalues).all()
        assert_close(results.predict(), results.fittedvalues, 1e-6)
        results.summary()
        fitted_terms.add(terms)

    check_formula()
    assert len(fitted_terms) >= 100  # about one generated formula in eight is valid
