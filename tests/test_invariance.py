"""Transformations of the data under which the fit is invariant or equivariant."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import multipen as mp
from tests.helpers import (
    CRITERIA,
    FORMULA,
    assert_close,
    seeds,
    simulate_data,
    simulate_smooth_data,
)

scale_factors = st.sampled_from([1e-8, 1e-3, -1.0, 7.0, 1e8])


def assert_same_fit(changed, original, factor=1.0, shift=0.0, tolerance=1e-6):
    assert changed.converged
    assert_close((changed.fittedvalues - shift) / factor, original.fittedvalues, tolerance)
    assert_close(changed.edf, original.edf, 10 * tolerance)
    standard_errors = changed.get_prediction().se_mean / abs(factor)
    assert_close(standard_errors, original.get_prediction().se_mean, 10 * tolerance)


@pytest.mark.parametrize("criterion", CRITERIA)
class TestInvarianceByCriterion:
    @given(seed=seeds, x=scale_factors, a=scale_factors, y=scale_factors)
    @settings(max_examples=12)
    def test_fit_is_equivariant_to_scaling(self, criterion, seed, x, a, y):
        data = simulate_data(seed)
        scaled = data.assign(x=data.x * x, z=data.z / x, a=data.a * a, o=data.o * a, y=data.y * y)
        fits = (mp.gam(FORMULA + " + o", frame).fit(criterion) for frame in (scaled, data))
        assert_same_fit(*fits, factor=y)

    @given(seed=seeds, formula=st.sampled_from([" + o", " + o:g", " + o - 1"]))
    @settings(max_examples=9)
    def test_fit_is_equivariant_to_a_shift_of_1e8(self, criterion, seed, formula):
        shifted = simulate_data(seed)
        columns = ["x", "z", "a", "o", "y"]
        shifted[columns] += 1e8
        data = shifted.assign(**(shifted[columns] - 1e8))  # the same rounding on both sides
        fits = (mp.gam(FORMULA + formula, frame).fit(criterion) for frame in (shifted, data))
        assert_same_fit(*fits, shift=1e8)

    def test_fit_is_invariant_to_weight_scale(self, criterion, data):
        fits = (mp.gam(FORMULA, data, weights=data.w * c).fit(criterion) for c in (1e-9, 1))
        assert_same_fit(*fits)

    def test_zero_weight_equals_row_removal(self, criterion, data):
        data.loc[::4, ["w", "x"]] = [0, 99]
        fits = [mp.gam(FORMULA, d, weights="w").fit(criterion) for d in (data, data[data.w > 0])]
        assert_same_fit(*fits, tolerance=1e-12)
        assert (fits[0].nobs, fits[0].aic) == (90, fits[1].aic)

    def test_offset_is_subtracted_from_response(self, criterion, data):
        expected = mp.gam(FORMULA, data.assign(y=data.y - data.o)).fit(criterion)
        for model in (
            mp.gam(FORMULA, data, offset="o"),
            mp.gam(FORMULA + " + offset(o / 4) + offset(o / 2)", data, offset=data.o / 4),
        ):
            assert_same_fit(model.fit(criterion), expected, shift=data.o)

    @pytest.mark.parametrize("value", [0.0, 0.1, 1e8])
    def test_constant_response_gives_constant_fit(self, criterion, value, data):
        results = mp.gam(FORMULA, data.assign(y=value)).fit(criterion)
        assert results.converged
        assert (results.fittedvalues == value).all()
        assert "Intercept" in str(results.summary())


@given(seed=seeds)
def test_fit_is_invariant_to_row_order_with_fixed_folds(seed):
    data = simulate_data(seed).assign(fold=np.arange(120) % 5)
    shuffled = data.sample(frac=1, random_state=seed)
    expected, actual = (
        mp.gam(FORMULA, d, weights=data.w).fit(folds="fold") for d in (data, shuffled)
    )
    assert_close(actual.fittedvalues.sort_index(), expected.fittedvalues, 1e-6)


def test_doubled_weight_equals_duplicated_row(data):
    lambdas = pd.Series([1e-4, 1e-3, 0.1], ["s(x)", "s(z)", "ridge(a + b + c)"])
    weighted = mp.gam(FORMULA, data, weights=np.where(data.index < 30, 2, 1)).fit(lambdas=lambdas)
    repeated = mp.gam(FORMULA, pd.concat([data, data[:30]])).fit(lambdas=lambdas * 120 / 150)
    assert_close(repeated.predict(data), weighted.predict(data))


def test_fit_is_invariant_to_reference_level_when_a_fold_lacks_a_level(data):
    data.loc[7, "g"] = "lone"
    orders = (["lone", "p", "q", "r"], ["r", "q", "lone", "p"])
    frames = (data.assign(g=pd.Categorical(data.g, order)) for order in orders)
    assert_same_fit(*(mp.gam(FORMULA, frame).fit("cv") for frame in frames))


def test_fit_mutates_no_input_and_ignores_later_data_mutation(data):
    original_data, model = data.copy(), mp.gam(FORMULA, data, weights="w")
    expected = model.fit("cv")
    model.fit("gcv", tie="all")
    pd.testing.assert_frame_equal(data, original_data)
    data.loc[:, ["x", "y", "w"]] = 1.0
    assert model.fit("cv").params.equals(expected.params)
    assert_close(expected.predict(), expected.fittedvalues, 1e-12)


RESPONSES = {
    "gaussian": lambda d: d.y,
    "binomial": lambda d: d.y + 2 * d.o > 0,
    "poisson": lambda d: np.exp(d.y / 3 + d.o / 2).round(),
    "gamma": lambda d: np.exp(d.y / 3 + d.o / 4),
}
TERMS = [
    "te(x, z, k=3)",
    "s(x, k=4) + ti(x, z, k=3)",
    "g + s(x, by=g, k=4) + s(z, by=a, k=4)",
    "s(h, bs='re') + s(x, bs='cc', k=5) + s(z, bs='ps', k=5)",
    "lasso(x + z + a + g)",
    "enet(x + z + a, w=0.1)",
    "s(x, k=4) + group_lasso(z + a + b, groups=c(1, 1, 2))",
]


@pytest.mark.parametrize("terms", TERMS)
class TestInvarianceByTermType:
    @staticmethod
    def generate_data(seed, family):
        data = simulate_smooth_data(seed, 150)
        return data.assign(y=RESPONSES[family](data), w=data.w.round(), fold=np.arange(150) % 3)

    @given(seed=seeds, family=st.sampled_from(list(RESPONSES)), x=scale_factors, a=scale_factors)
    @settings(max_examples=3, phases=[Phase.generate])
    def test_fit_is_invariant_to_order_names_dtypes_units_and_unusable_rows(
        self, terms, seed, family, x, a
    ):
        data = self.generate_data(seed, family)
        unusable = [data[:3].assign(w=0, x=99, h="lone"), data[:3].assign(x=np.nan, z=99)]
        changed = pd.concat([data, *unusable], ignore_index=True).sample(frac=1, random_state=seed)
        changed = changed.assign(x=changed.x * abs(x), a=changed.a * a, z=changed.z / abs(x))
        changed = changed.astype({"x": "Float64", "z": object, "g": "category", "w": "int8"})
        names = {"x": "größe", "z": "a b", "a": "lambda", "g": "C", "h": "s"}
        renamed = re.sub(r"\b[xzagh]\b", lambda match: f"`{names[match[0]]}`", terms)
        changed = changed.rename(columns=names)
        expected = mp.gam(f"y ~ {terms}", data, family, "w").fit(folds="fold")
        actual = mp.gam(f"y ~ {renamed}", changed, family, "w").fit(folds="fold")
        assert_close(actual.criterion_value, expected.criterion_value, 1e-6)
        # The loss is flat at its minimum, so the tuned lambdas may differ. Compare at equal ones.
        lambdas = expected.lambdas.set_axis(actual.lambdas.index)
        lambdas[lambdas.index.str.endswith(":lambda")] *= a**2  # by= multiplies the columns
        actual = actual.model.fit(folds="fold", lambdas=lambdas)
        assert_close(actual.predict(changed.loc[data.index]), expected.fittedvalues, 1e-6)

    @given(seed=seeds, family=st.sampled_from(list(RESPONSES)))
    @settings(max_examples=3, phases=[Phase.generate])
    def test_duplicated_rows_equal_doubled_weights(self, terms, seed, family):
        data = self.generate_data(seed, family)
        # As in mgcv, the margins of ti() sum to zero over the rows, whatever their weights.
        duplicated_rows = data.sample(150 if "ti(" in terms else 30, random_state=seed)
        doubled = data.assign(w=data.w * (1 + data.index.isin(duplicated_rows.index)))
        weighted = mp.gam(f"y ~ {terms}", doubled, family, "w")
        repeated = mp.gam(f"y ~ {terms}", pd.concat([data, duplicated_rows]), family, "w")
        lambdas = pd.Series(1e-3, weighted.prepared.dataset.design.lambda_labels)
        assert_close(
            repeated.fit(lambdas=lambdas * 150 / (150 + len(duplicated_rows))).predict(data),
            weighted.fit(lambdas=lambdas).predict(data),
            1e-6,
        )
