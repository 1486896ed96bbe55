"""A parametric coefficient that is significant only because a smooth is shrunk has no p-value."""

import numpy as np
import pytest

import multipen as mp


def simulate_data(seed, confounding=1.0, effect=0.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=200)
    treatment = confounding * np.sin(9 * x) + 0.3 * rng.normal(size=200)
    y = effect * treatment + 0.6 * np.sin(9 * x) + rng.normal(size=200)
    return {"y": y, "treatment": treatment, "x": x}


def test_a_null_column_confounded_with_a_smooth_has_no_pvalue():
    results = mp.gam("y ~ treatment + s(x)", simulate_data(0)).fit()
    assert results.tvalues["treatment"] > 2
    assert list(results.pvalues.index[results.pvalues.isna()]) == ["treatment"]
    assert results.conf_int().loc["treatment"].isna().all()
    assert "shrinkage of a smooth" in results.pvalues.attrs["notes"][0]
    assert results.smooth_tests()["pvalue"].notna().all()
    assert results.term_frame("s(x)")["lower"].notna().all()


def test_an_effect_that_is_significant_without_smoothing_keeps_its_pvalue():
    results = mp.gam("y ~ treatment + s(x)", simulate_data(0, effect=1.5)).fit()
    assert results.pvalues["treatment"] < 1e-6


@pytest.mark.parametrize("seed", range(10))
def test_a_borderline_effect_of_an_independent_column_keeps_its_pvalue(seed):
    data = simulate_data(seed, confounding=0.0, effect=0.5)
    assert mp.gam("y ~ treatment + s(x)", data).fit().pvalues.notna().all()


def test_the_check_is_skipped_if_the_reference_has_too_few_rows():
    data = {name: values[:24] for name, values in simulate_data(0).items()}
    assert mp.gam("y ~ treatment + s(x, k=20)", data).fit().pvalues.notna().all()


def test_the_check_is_skipped_if_the_unpenalized_smooth_spans_the_column():
    data = simulate_data(0)
    data["x"] = np.round(data["x"] * 5)
    data["treatment"] = data["x"] ** 2
    data["y"] = data["y"] + 0.3 * (data["x"] - 2.5) ** 2
    assert mp.gam("y ~ treatment + s(x, k=6)", data).fit().pvalues.notna().all()
