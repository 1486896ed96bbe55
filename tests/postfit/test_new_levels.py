"""Random effects: intervals at an unseen level, and identifiability with one row per level."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import special

import multipen as mp

NEW_DATA = pd.DataFrame({"g": ["new", "g0"], "h": ["b", "b"], "x": [0.8, 0.8]})


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    codes = np.arange(480) % 40
    frame = pd.DataFrame({"g": [f"g{code}" for code in codes], "x": rng.random(480)})
    frame["h"] = rng.choice(["a", "b"], 480)
    linear = rng.normal(size=40)[codes] + rng.normal(size=40)[codes] * frame.x / 2
    return frame.assign(
        y=linear + rng.normal(size=480) / 3,
        count=rng.poisson(np.exp(3 + linear)),
        size=rng.gamma(8, np.exp(linear) / 8),
        proportion=rng.binomial(50, special.expit(linear)) / 50,
    )


def test_balanced_design_has_the_anova_variance(data):
    means = data.groupby("g").y.transform("mean")
    within_variance = ((data.y - means) ** 2).sum() / 440
    between_variance = data.groupby("g").y.mean().var()
    prediction = mp.gam("y ~ s(g, bs='re')", data).fit().get_prediction(NEW_DATA)
    assert prediction.var_linear[0] == pytest.approx(
        between_variance - within_variance / 12 + between_variance / 40, rel=1e-4
    )


@pytest.mark.parametrize(
    "term",
    [
        "s(g, x, bs='re')",
        "s(g, h, bs='re')",
        "s(g, by=x, bs='re')",
        "s(g, by=h, bs='re')",
        "te(x, g, bs=c('cr', 're'), k=4)",
        "ti(x, g, bs=c('cr', 're'), k=4) + s(g, bs='re')",
    ],
)
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_new_level_equals_a_fitted_level_without_information(data, term, response, family):
    """The posterior of a level whose only row has negligible weight equals its prior."""
    data = data[data.g < "g2"]
    padded = pd.concat([data, data.head(1).assign(g="new")], ignore_index=True)
    weights = np.r_[np.ones(len(data)), 1e-12]
    model = mp.gam(f"{response} ~ h + {term}", padded, family, weights=weights)
    lambdas = dict.fromkeys(model.penalties, 0.01)
    results = model.fit(lambdas=lambdas)
    expected = results.get_prediction(NEW_DATA.head(1)).var_linear
    actual = results.get_prediction(NEW_DATA.head(1).assign(g="other")).var_linear
    assert actual == pytest.approx(expected, rel=1e-7)


def test_variance_is_the_same_on_dask_and_after_loading(data, tmp_path):
    formula = "y ~ x + s(g, bs='re')"
    results = mp.gam(formula, data).fit()
    expected = results.get_prediction(NEW_DATA).summary_frame()
    results.save(tmp_path / "model.multipen")
    loaded = mp.load(tmp_path / "model.multipen").get_prediction(NEW_DATA).summary_frame()
    dask_frame = results.get_prediction(dd.from_pandas(NEW_DATA, 2)).summary_frame().compute()
    np.testing.assert_allclose(loaded, expected)
    np.testing.assert_allclose(dask_frame, expected)
    assert results.get_prediction(NEW_DATA, exclude="s(g)").se_mean[0] < expected.mean_se[0] / 4


@pytest.mark.parametrize(
    ("response", "family"),
    [("count", "poisson"), ("size", mp.families.Gamma("log")), ("proportion", "binomial")],
)
def test_observation_interval_matches_simulation_from_the_fit(data, response, family):
    weights = {"weights": np.full(480, 50)} if family == "binomial" else {}
    results = mp.gam(f"{response} ~ s(g, bs='re')", data, family, **weights).fit()
    prediction = results.get_prediction(NEW_DATA.head(1), weights=50 if weights else None)
    rng = np.random.default_rng(1)
    linear = prediction.predicted_linear[0] + prediction.se_linear[0] * rng.standard_t(39, 100_000)
    draws = {
        "count": lambda: rng.poisson(np.exp(linear)),
        "size": lambda: rng.gamma(1 / results.scale, np.exp(linear) * results.scale),
        "proportion": lambda: rng.binomial(50, special.expit(linear)) / 50,
    }[response]()
    lower, upper = prediction.conf_int(obs=True).iloc[0]
    assert (draws < lower).mean() < 0.029
    assert (draws <= lower).mean() > 0.021
    assert (draws > upper).mean() < 0.029
    assert (draws >= upper).mean() > 0.021


def test_new_level_of_an_unpenalized_effect_is_nan(data):
    results = mp.gam("y ~ 0 + s(g, bs='re', lam=0)", data).fit()
    with pytest.warns(mp.AliasingWarning, match="no penalty"):
        assert results.predict(NEW_DATA).isna().tolist() == [True, False]


@pytest.mark.parametrize("family", ["gaussian", "gamma", "quasipoisson"])
@pytest.mark.parametrize("term", ["s(g, h, bs='re')", "s(g, by=h, bs='re')", "s(id, bs='re')"])
def test_one_row_per_level_is_rejected_with_an_estimated_scale(data, term, family):
    data = data.drop_duplicates(["g", "h"]).assign(id=lambda frame: frame.g + frame.h)
    with pytest.raises(mp.DataError, match=r"each level of (g:h|id) has one row"):
        mp.gam(f"size ~ x + {term}", data, family).fit()


def test_one_row_per_level_is_valid_when_identifiable(data):
    data = data.head(40)
    assert mp.gam("count ~ s(g, bs='re')", data, "poisson").fit().edf["s(g)"] > 30
    fixed = mp.gam("y ~ s(g, bs='re')", data).fit(lambdas={"s(g)": 1 / 40})
    assert fixed.edf["s(g)"] == pytest.approx(39 / 2)
