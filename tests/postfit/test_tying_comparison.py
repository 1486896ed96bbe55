"""`compare_tyings`: nested cross-validation of the ways to tie lambdas."""

import numpy as np
import pandas as pd
import pytest

import multipen as mp
from tests.helpers import assert_close

SMOOTHS = "y ~ " + " + ".join(f"s(x{j}, bs='cr')" for j in range(1, 9))


def test_errors_match_retuning_within_each_fold(data):
    formula = "y ~ ridge(a + z, standardize=FALSE) + ridge(b + x, standardize=FALSE) + g"
    data["fold"], options = np.arange(120) % 4, {"weights": "w", "offset": "o"}
    tyings = {"one": "all", "free": None, "pooled": "pooled"}
    table = mp.gam(formula, data, **options).compare_tyings(tyings, folds="fold").table
    losses = pd.DataFrame(columns=list(tyings), dtype=float)
    for fold, held_out in data.groupby("fold"):
        model = mp.gam(formula, data[data.fold != fold], **options)
        fits = model.fit(tie="all"), model.fit(), model.fit(pool=True)
        losses.loc[fold] = [
            np.mean(held_out.w * (held_out.y - fit.predict(held_out)) ** 2) for fit in fits
        ]
    assert_close(table["error"], losses.mean(), 1e-6)
    assert_close(table["std_error"], losses.sub(losses[losses.mean().idxmin()], axis=0).sem(), 1e-4)


def test_recommendation_ties_only_terms_of_similar_smoothness():
    homogeneous, heterogeneous = (
        mp.gam(SMOOTHS, mp.simulate.sinusoids(frequencies, 0, 500, 0))
        for frequencies in ([1] * 8, [0.05] * 4 + [4] * 4)
    )
    assert homogeneous.compare_tyings().recommendation == "one lambda"
    comparison = heterogeneous.compare_tyings()
    assert list(comparison.table.index) == [
        "one lambda",
        "2 blocks",
        "4 blocks",
        "all free",
        "pooled",
    ]
    assert comparison.recommendation == "2 blocks"
    assert heterogeneous.fit(**comparison.options).lambdas.nunique() == 2
    assert "Recommended: 2 blocks" in str(comparison)
    assert_close(comparison.plot().axes[0].lines[-1].get_xdata(), comparison.table["difference"])


@pytest.mark.parametrize("inner", [3, 0.4])
def test_inner_split_is_independent_of_n_jobs(data, inner):
    model = mp.gam("y ~ s(x) + s(z)", data)
    serial, parallel = (
        model.compare_tyings(["all", None], folds=3, inner=inner, n_jobs=n) for n in (1, 2)
    )
    assert_close(serial.table["error"], parallel.table["error"], 1e-10)
    assert model.fit(**serial.options).criterion == ("cv" if inner == 3 else "holdout")
    with pytest.raises(mp.ArgumentError, match="conflicts"):
        model.compare_tyings(criterion="gcv", inner=inner)
