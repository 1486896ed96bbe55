"""The `folds` and `validation` arguments of `GAM.fit`."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection

import multipen as mp
from tests.helpers import FORMULA, DenseReference, assert_close

FOLD_LABELS = np.arange(120) % 4


def test_fold_specifications_are_equivalent_and_exclude_missing_rows(data):
    data = data.assign(site=np.array(list("abcd"))[FOLD_LABELS]).set_axis(range(500, 620))
    data.loc[[503, 510], "x"] = np.nan
    model = mp.gam(FORMULA, data)
    complete_row_labels = FOLD_LABELS[data.x.notna()]
    for folds in (
        FOLD_LABELS,
        list(FOLD_LABELS),
        "site",
        data.site[::-1],
        model_selection.PredefinedSplit(FOLD_LABELS),
    ):
        results = model.fit(folds=folds)
        expected = DenseReference(model).compute_held_out_loss(
            results.lambdas, [np.flatnonzero(complete_row_labels == k) for k in range(4)]
        )
        assert results.criterion == "cv"
        assert_close(results.criterion_value, expected)


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(5, shuffle=True, random_state=0),
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.ShuffleSplit(3, test_size=0.3, train_size=0.5, random_state=0),
        model_selection.ShuffleSplit(1, test_size=0.3, random_state=0),
        model_selection.TimeSeriesSplit(3, gap=2),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_splitter_training_indices_are_used(splitter, data):
    model = mp.gam(FORMULA, data, weights="w")
    results, dense = model.fit(folds=splitter, final="average"), DenseReference(model, data.w)
    training, held_out = zip(*splitter.split(data), strict=True)
    assert_close(
        results.criterion_value, dense.compute_held_out_loss(results.lambdas, held_out, training)
    )
    assert_close(
        results.params,
        np.mean([dense.fit_coefficients(results.lambdas, r) for r in training], axis=0),
    )


def test_random_splits_have_requested_sizes_and_are_determined_by_seed(data):
    model = mp.gam(FORMULA, data)
    folds = model.fit(folds=7).splits.held_out
    assert sorted(np.concatenate(folds)) == list(range(120))
    assert {len(rows) for rows in folds} == {17, 18}
    assert len(model.fit("holdout").splits.held_out[0]) == 30
    assert len(model.fit(validation=0.4).splits.held_out[0]) == 48
    values = [model.fit("cv", seed=seed).criterion_value for seed in (0, 0, 1)]
    assert values[0] == values[1] != values[2]


def test_validation_frame_equals_mask_on_concatenated_frames(data):
    data = data.assign(held=data.index >= 90, g=pd.Categorical(data.g, ["r", "q", "p"]))
    data.loc[[4, 100], "z"] = np.nan
    full_model = mp.gam(FORMULA, data, weights="w", offset="o")
    training_model = mp.gam(FORMULA, data[:90], weights="w", offset="o")
    for final in ("refit", "train"):
        expected = full_model.fit(validation=data.held.to_numpy(), final=final)
        for results in (
            training_model.fit(validation=data[90:].astype({"g": str}), final=final),
            full_model.fit(validation="held", final=final),
        ):
            assert results.params.equals(expected.params)
            assert results.fittedvalues.equals(expected.fittedvalues)
    assert len(training_model.endog) == 89


def test_validation_frame_requires_a_weights_column(data):
    with pytest.raises(mp.ArgumentError, match="column of both frames"):
        mp.gam(FORMULA, data[:90], weights=data.w).fit(validation=data[90:])


def test_dot_excludes_the_fold_column(data):
    model = mp.gam(
        "y ~ s(x) + ridge(.)", data[["y", "x", "a", "w"]].assign(k=FOLD_LABELS), weights="w"
    )
    assert "k" in model.fit().params
    assert list(model.fit(folds="k").params.index[10:]) == ["a"]


def test_validation_only_level_emits_aliasing_warning_in_training_fit(data):
    data.loc[119, "g"] = "validation only"
    with pytest.warns(mp.AliasingWarning, match="undetermined"):
        results = mp.gam(FORMULA, data).fit(validation=data.index >= 90, final="train")
    assert results.edf[["Intercept", "g"]].sum() == pytest.approx(3)


def test_validation_frame_is_coerced_to_training_dtypes(data):
    data = data.assign(
        k=pd.Categorical(FOLD_LABELS), t=pd.Timestamp("2020") + pd.to_timedelta(FOLD_LABELS, "D")
    )
    expected = mp.gam("y ~ ridge(k) + t", data).fit(validation=data.index >= 90)
    model = mp.gam("y ~ ridge(k) + t", data[:90])
    assert model.fit(validation=data[90:].astype({"k": str})).params.equals(expected.params)
    with pytest.raises(mp.DataError, match="'t' must hold dates"):
        model.fit(validation=data[90:].astype({"t": str}))
