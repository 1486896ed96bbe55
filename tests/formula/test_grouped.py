"""The columns, options and labels of grouped terms, and the array interface."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import multipen as mp
from tests.helpers import assert_close, simulate_grouped_data


def list_lambda_labels(formula):
    data, groups = simulate_grouped_data(0, 30, 6)
    return list(mp.gam(formula, data).prepared.dataset.design.lambda_labels)


def test_lambda_labels_reflect_groups_and_penalty():
    assert list_lambda_labels("y ~ lasso('v*', groups=groups, name='v')") == [
        "v[a]",
        "v[b]",
        "v[c]",
    ]
    assert list_lambda_labels("y ~ group_lasso('v*', groups=groups, shared=TRUE)") == [
        "group_lasso('v*')"
    ]
    assert list_lambda_labels("y ~ enet(x + w, w='tune')") == ["enet(x + w):l1", "enet(x + w):l2"]
    assert list_lambda_labels("y ~ sparse_group_lasso('v0*', groups=groups, name='v')") == [
        "v[a]:l1",
        "v[a]:l2",
    ]


def test_groups_accept_factor_and_expression_column_names():
    data = simulate_grouped_data(0, 30, 6)[0]
    groups = pd.Series({"g": "site", "w": 2, "x": "site", "unused": 3})
    results = mp.gam("y ~ lasso(C(g) + log(w) + x, groups=groups, name='t', lam=0.1)", data).fit()
    table = results.coefficient_table()
    assert list(table.index) == ["C(g)[p]", "C(g)[q]", "C(g)[r]", "x", "log(w)"]
    assert list(table.group) == ["t[site]"] * 4 + ["t[2]"]
    assert_close(table.standardized["x"], results.params["x"] * data.x.std(ddof=0))


@pytest.mark.parametrize(
    "groups",
    [
        """{'x': 'one', "w": 'two', 'v0_0': 'one'}""",
        "dict(v0_0='one', w='two', x='one')",
        "c(x='one', `w`='two', 'v0_0'='one')",
        "list(w='two', x='one', v0_0='one')",
    ],
)
def test_groups_accept_inline_mappings(groups, tmp_path):
    data = simulate_grouped_data(0, 30, 6)[0]
    results = mp.gam(f"y ~ lasso(x + w + v0_0, groups={groups}, name='t', lam=0.1)", data).fit()
    expected = {"x": "t[one]", "w": "t[two]", "v0_0": "t[one]"}
    assert results.coefficient_table().group.to_dict() == expected
    results.save(tmp_path / "model", data=True)
    assert mp.load(tmp_path / "model").coefficient_table().group.to_dict() == expected


def test_default_w_is_reciprocal_of_response_standard_deviation():
    data = simulate_grouped_data(0)[0]
    w = np.cov(data.y - data.o, aweights=data.w, ddof=0) ** -0.5
    default, explicit = (
        mp.gam(f"y ~ enet('v*', lam=0.1{option})", data, weights="w", offset="o")
        .fit(folds=2)
        .params
        for option in ("", f", w={w}")
    )
    assert_close(default, explicit)


def test_dot_and_minus_exclude_columns():
    data, groups = simulate_grouped_data(0, 30, 6)
    model = mp.gam("y ~ s(x) + lasso(. - truth - v1_2)", data, weights="w", offset="o")
    names = list(model.fit(folds="g").params.index[10:])
    assert names == [name for name in groups if name != "v1_2"]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("lasso('v*' + x, groups=groups)", "no label for 'x'"),
        ("lasso(x, groups=c(x=1, 'x'=2))", "a column twice"),
        ("lasso('v*', groups={})", "cannot read groups="),
        ("lasso('v*', groups={'v0_0', 'v0_1'})", "cannot read groups="),
        ("lasso('v*', groups=c(1, 2))", "each of the 6 columns"),
        ("lasso('v*', w=-1)", "zero or more"),
        ("enet('v*', w='tuned')", "a number or 'tune'"),
        ("sparse_group_lasso('v*', w='tune')", "must be a number"),
        ("sparse_group_lasso('v*', lam=1)", "2 lambdas"),
        ("group_lasso('v*', clip=1)", "no option 'clip'"),
        ("enet('v*', alpha=0.5)", "no option 'alpha'"),
        ("ridge('v0*', S=[[1, 0], [0, 1]], groups=groups)", "cannot take groups"),
        ("lasso(x + y)", "also a term"),
        ("lasso('v*'):x", "a term of its own"),
    ],
)
def test_invalid_grouped_terms_are_rejected(term, message):
    data, groups = simulate_grouped_data(0, 30, 6)
    with pytest.raises(mp.MultipenError, match=message):
        mp.gam(f"y ~ {term}", data)


def test_mixed_dtypes_and_missing_values_match_complete_case_fit():
    data, _ = simulate_grouped_data(0, 60, 9)
    data["v0_1"] = data.v0_1.round()
    mixed_data = data.astype(
        {"v0_1": "Int64", "v1_3": "Float64", "v1_4": object, "v2_7": "double[pyarrow]"}
    )
    mixed_data.loc[3, "v0_1"], mixed_data.loc[8, "v2_8"] = pd.NA, np.nan
    results = mp.gam("y ~ lasso('v*')", mixed_data).fit(folds=3)
    expected = mp.gam("y ~ lasso('v*')", data.drop([3, 8])).fit(folds=3)
    assert_close(results.params, expected.params, 1e-7)
    assert_close(
        expected.predict(mixed_data.iloc[:, ::-1]),
        expected.predict(data).mask(data.index.isin([3, 8])),
    )
    with pytest.raises(mp.DataError, match="v2_8"):
        mp.gam("y ~ lasso('v*')", mixed_data, missing="raise")
    with pytest.raises(mp.DataError, match="v0_2 is infinite"):
        mp.gam("y ~ lasso('v*')", data.assign(v0_2=np.inf))
    with pytest.raises(mp.DataError, match="v1_5"):
        expected.predict(data.drop(columns="v1_5"))


def simulate_count_matrix(n=90, p=150):
    rng = np.random.default_rng(0)
    x = rng.poisson(0.2, (n, p)).astype(float)
    x[:, 3], x[:, 4], x[:, 5] = 1e7 + rng.normal(size=n), 0, 2
    return x, x[:, :3] @ [3, -2, 2] + x[:, 3] - 1e7 + rng.normal(size=n), rng.uniform(1, 2, n)


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "enet", "group_lasso", "sparse_group_lasso"])
@pytest.mark.parametrize("group_size", [5, 150])
@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_dense_and_frame_inputs_agree(penalty, group_size, intercept):
    x, y, weights = simulate_count_matrix()
    x[:, 3] -= 1e7 * (not intercept)
    options = {"groups": np.arange(150) // group_size, "weights": weights, "intercept": intercept}
    fits = []
    for container in (np.asarray, sparse.csc_matrix, pd.DataFrame):
        model = mp.GAM.from_arrays(container(x), y, penalty, **options)
        lambdas = dict.fromkeys(model.prepared.dataset.design.lambda_labels, 0.1)
        results = model.fit(folds=3, lambdas=lambdas)
        value, gradient = results.objective(np.log(results.lambdas))
        fits.append(
            [
                results.predict(container(x[::-1] + 1)),
                value,
                gradient,
                results.edf_total,
                results.bse[:1].fillna(0),
            ]
        )
    for dense, *others in zip(*fits, strict=True):
        for other in others:
            assert_close(other, dense, 1e-6)


def test_sparse_matrix_is_never_densified():
    rng = np.random.default_rng(0)
    x = sparse.random_array((4000, 60_000), density=5e-4, rng=rng, format="csc")
    x = sparse.hstack([sparse.random_array((4000, 3), density=0.2, rng=rng), x])
    y = x @ (np.arange(60_003) < 3) * 5.0 + rng.normal(size=4000)
    mp.GAM.from_arrays(x.tocsc()[:50, :50], y[:50]).fit(folds=2)  # compile before tracing
    tracemalloc.start()
    results = mp.GAM.from_arrays(x, y).fit(folds=3)
    predicted = results.predict(x)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4000 * 60_000 * 8 / 10
    assert (results.params[1:4] > 3).all()
    assert_close(predicted, results.params.iloc[0] + x @ results.params[1:].to_numpy())


def test_matrices_combine_with_other_terms_and_validation_data():
    x, y, weights = simulate_count_matrix()
    data = {"y": y, "z": weights, "X": sparse.csr_array(x)}
    training, validation = (
        {k: v[rows] for k, v in data.items()} for rows in (slice(60), slice(60, 90))
    )
    combined = mp.gam("y ~ s(z) + lasso(X)", data).fit(validation=np.arange(90) >= 60)
    assert_close(
        mp.gam("y ~ s(z) + lasso(X)", training).fit(validation=validation).params, combined.params
    )
    with_unpenalized = mp.GAM.from_arrays(x, y, unpenalized=weights).fit()
    assert_close(
        with_unpenalized.predict({"X": x, "unpenalized": weights[:, None]}),
        with_unpenalized.fittedvalues,
    )
    assert_close(
        pickle.loads(pickle.dumps(combined)).predict(validation), combined.fittedvalues[60:]
    )


def test_later_array_mutation_does_not_affect_the_model():
    x, y, _ = simulate_count_matrix()
    model = mp.GAM.from_arrays(x, y)
    expected = model.fit(folds=3).params
    x[:], y[:] = 0, 0
    assert model.fit(folds=3).params.equals(expected)


def test_invalid_array_arguments_are_rejected():
    x, y, _ = simulate_count_matrix()
    results = mp.GAM.from_arrays(x, y).fit(folds=2)
    for call, message in [
        (lambda: mp.GAM.from_arrays(x, y[1:]), "rows"),
        (lambda: mp.GAM.from_arrays(x, y, "lassso"), "Did you mean 'lasso'"),
        (lambda: mp.GAM.from_arrays(x, y, "ridge", w=1), "no option 'w'"),
        (lambda: mp.GAM.from_arrays(x.astype(str), y), "real numbers"),
        (lambda: results.predict(x[:, 1:]), "149 columns"),
        (lambda: results.predict(x[0]), "two dimensions"),
        (
            lambda: mp.gam("y ~ lasso(log(X))", {"y": y, "X": sparse.csr_array(x)}),
            "cannot be an operand",
        ),
    ]:
        with pytest.raises(mp.MultipenError, match=message):
            call()


def test_arrays_and_frames_are_interchangeable_in_prediction():
    x, y, _ = simulate_count_matrix()
    groups = dict(enumerate(np.arange(150) // 75))
    for training_matrix, new_matrix in ((x, pd.DataFrame(x)), (pd.DataFrame(x), x)):
        results = mp.GAM.from_arrays(training_matrix, y, groups=groups).fit(folds=2)
        assert_close(results.predict(new_matrix), results.fittedvalues)


def test_all_zero_sparse_matrix_has_a_summary():
    results = mp.GAM.from_arrays(sparse.csr_array((90, 3)), simulate_count_matrix()[1]).fit()
    assert "non-zeros" in str(results.summary())
