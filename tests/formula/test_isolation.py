"""Writing to the caller's arrays after `gam` does not change the model."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import multipen as mp
from multipen.data import table

NAMES = ["y", "x", "z", "w", "fold", *(f"unused{index}" for index in range(7))]

CONTAINERS = {
    "block": lambda values: pd.DataFrame(values.T, columns=NAMES, copy=False),
    "columns": lambda values: pd.DataFrame(dict(zip(NAMES, values, strict=True)), copy=False),
    "mapping": lambda values: dict(zip(NAMES, values, strict=True)),
    "polars": lambda values: pl.DataFrame(dict(zip(NAMES, values, strict=True))),
    "arrow": lambda values: pa.table(list(values), NAMES),
    "arrow_dtype": lambda values: pa.table(list(values), NAMES).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
}


@pytest.fixture
def values():
    values = np.random.default_rng(0).uniform(1, 2, (len(NAMES), 60))
    values[NAMES.index("fold")] = np.arange(60) % 3
    return values


def overwrite_arrays(*arrays):
    for array in arrays:
        array[...] = np.random.default_rng(1).uniform(2, 3, array.shape)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("terms", ["s(x, k=4) + z", "ridge(x + z)", "ridge('[xz]*')"])
def test_model_does_not_share_memory_with_its_data(values, container, is_large, terms, monkeypatch):
    if is_large:
        monkeypatch.setattr(table, "MAX_FULL_COPY_CELLS", 0)
    model = mp.gam(f"y ~ {terms}", CONTAINERS[container](values), weights="w")
    folds = 3 if is_large else "fold"
    expected = model.fit(folds=folds).fittedvalues
    overwrite_arrays(values)
    pd.testing.assert_series_equal(model.fit(folds=folds).fittedvalues, expected)


def test_unused_columns_of_a_large_frame_are_not_copied(values, monkeypatch):
    monkeypatch.setattr(table, "MAX_FULL_COPY_CELLS", 0)
    model = mp.gam("y ~ x", CONTAINERS["block"](values), "gamma(log)", "w", exposure="z")
    frame = model.inputs.table.frame
    assert [name for name in NAMES if not np.shares_memory(frame[name], values)] == NAMES[:4]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_model_does_not_share_memory_with_arrays(values, is_sparse):
    matrix = sparse.csr_array(values[5:].T) if is_sparse else values[5:].T
    model = mp.GAM.from_arrays(
        matrix, values[0], "ridge", unpenalized=values[1], weights=values[3], offset=values[2]
    )
    expected = model.fit().fittedvalues
    overwrite_arrays(values, *([matrix.data] if is_sparse else []))
    pd.testing.assert_series_equal(model.fit().fittedvalues, expected)


@pytest.mark.parametrize("container", ["block", "arrow_dtype"])
def test_results_do_not_share_memory_with_knots_index_or_validation(values, container):
    knots, index, held_out = np.linspace(1, 2, 5), np.arange(60.0), values[::-1].copy()
    frame = CONTAINERS[container](values).set_axis(pd.Index(index, copy=False))
    model = mp.gam("y ~ s(x, bs='cr', k=5) + z", frame, knots={"x": knots})
    results = model.fit(validation=CONTAINERS[container](held_out))
    expected = results.model.exog.copy(), results.model.endog.copy(), model.fit().params
    overwrite_arrays(knots, index, held_out)
    pd.testing.assert_frame_equal(results.model.exog, expected[0])
    pd.testing.assert_series_equal(results.model.endog, expected[1])
    pd.testing.assert_series_equal(model.fit().params, expected[2])
    assert list(model.row_labels) == list(range(60))


def test_partial_copy_keeps_dtypes_and_a_duplicated_index(values, monkeypatch):
    monkeypatch.setattr(table, "MAX_FULL_COPY_CELLS", 0)
    frame = CONTAINERS["block"](values).astype({"x": str, "fold": "category"}).astype({"x": object})
    frame.index = [0, 1] * 30
    pd.testing.assert_frame_equal(table.Table(frame).make_snapshot({"x", "fold"}).frame, frame)
