"""Saving and loading results: round trips, corrupted files and format versions."""

import copy
import datetime
import hashlib
import io
import json
import pickle
import subprocess
import sys
import uuid
import zipfile
from dataclasses import fields
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import sparse

import multipen as mp
from multipen.postfit.fit_state import FitState
from multipen.storage import archive
from multipen.storage.schema import OBJECT_SCHEMAS, RESULT_KEYS, parse_keys
from tests.helpers import FORMULA, assert_close, simulate_data, simulate_grouped_data
from tests.storage.make_files import FILES_DIRECTORY, collect_results, describe_schema, make_rows

CASES = {
    "plain": (FORMULA, {}, {}),
    "bases": ("y ~ s(x, bs='ps', m=3) + s(t, bs='cc') + s(a) + s(h, bs='re')", {}, {}),
    "tensor": ("y ~ s(x) + te(x, z, k=4, by=g) + g", {"select": True}, {"criterion": "gcv"}),
    "stateful": (
        "y ~ poly(x, 3) + scale(a) + cr(z, df=3):t + C(g, Sum) + I(b > median(b))",
        {},
        {},
    ),
    "average": (FORMULA, {"weights": "w", "offset": "o"}, {"folds": "g", "final": "average"}),
    "train": (FORMULA, {}, {"validation": 0.3, "final": "train", "tie": "all", "starts": 2}),
    "fixed": (FORMULA, {}, {"lambdas": {"s(x)": 0.01}, "bounds": {"s(z)": (1e-3, None)}}),
    "pooled": (FORMULA, {}, {"pool": True}),
    "counts": ("count ~ s(x) + np.sqrt(z)", {"family": "nb", "exposure": "w"}, {}),
    "trials": ("cbind(count, 3 + 0*count) ~ s(t, k=5)", {"family": "binomial(probit)"}, {}),
    "sparse": ("y ~ s(x) + lasso(a + b + c) + group_lasso(h)", {}, {"folds": 3}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.multipen"


def save_and_load(results, path, functions=None, **options):
    results.save(path, **options)
    return mp.load(path, functions)


def assert_same_predictions(loaded, results, new_data):
    assert_series_equal(loaded.predict(new_data), results.predict(new_data), check_exact=True)
    tables = (fit.get_prediction(new_data).summary_frame() for fit in (loaded, results))
    assert_frame_equal(*tables, rtol=1e-10)


@pytest.mark.parametrize("case", CASES)
def test_loaded_results_match_original(case, path):
    formula, model_options, fit_options = CASES[case]
    results, new_data = (
        mp.gam(formula, make_rows(0, 150), **model_options).fit(**fit_options),
        make_rows(1, 20),
    )
    loaded = save_and_load(results, path)
    assert_same_predictions(loaded, results, new_data)
    assert_frame_equal(loaded.predict(new_data, "terms"), results.predict(new_data, "terms"))
    for name in ("params", "bse", "pvalues", "lambdas", "edf"):
        assert_series_equal(getattr(loaded, name), getattr(results, name), check_exact=True)
    for name in ("aic", "bic", "scale", "nobs", "converged", "family", "deviance_explained"):
        assert getattr(loaded, name) == getattr(results, name)
    for name in ("lambda_table", "smooth_tests", "cov_params", "conf_int"):
        assert_frame_equal(getattr(loaded, name)(), getattr(results, name)())
    label = results.edf.index[-1]
    assert_frame_equal(loaded.term_frame(label), results.term_frame(label))
    assert_frame_equal(loaded.trace, results.trace)
    assert loaded.summary().as_text() == results.summary().as_text()
    assert loaded.model.formula == formula

    loaded_with_rows = save_and_load(results, path, data=True)
    assert_close(loaded_with_rows.fittedvalues, results.fittedvalues, 1e-6)
    assert_close(loaded_with_rows.tuning.lambdas, results.lambdas, 1e-3)


def test_plots_and_tables_work_without_saved_rows(path):
    results = mp.gam(
        "y ~ s(x) + te(z, t, k=3) + poly(a, 2) + g + ridge(b + c)", make_rows(0, 150)
    ).fit()
    decomposition, loaded = results.error_decomposition(), save_and_load(results, path)
    assert [ax.get_title() for ax in loaded.plot().axes] == [
        ax.get_title() for ax in results.plot().axes
    ]
    assert_frame_equal(loaded.error_decomposition(), decomposition)
    assert_frame_equal(loaded.group_table(), results.group_table())
    assert_frame_equal(loaded.cov_params("unconditional"), results.cov_params("unconditional"))
    assert_frame_equal(loaded.derivatives("s(x)"), results.derivatives("s(x)"))
    original_bytes = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == original_bytes
    for operation in (
        lambda: loaded.fittedvalues,
        lambda: loaded.model.exog,
        lambda: loaded.plot(residuals=True),
        lambda: loaded.save(path, data=True),
        lambda: loaded.summary(alpha=0.5),
        loaded.predict,
        loaded.check,
    ):
        with pytest.raises(mp.NoRowsError, match="data=True"):
            operation()


def test_new_process_predictions_are_bitwise_identical(path, data):
    results = mp.gam(FORMULA, data).fit()
    results.save(path)
    code = (
        "import sys, multipen, pandas\n"
        "new = pandas.read_pickle(sys.stdin.buffer)\n"
        "sys.stdout.buffer.write(multipen.load(sys.argv[1]).predict(new).to_numpy().tobytes())"
    )
    command = [sys.executable, "-c", code, path]
    process = subprocess.run(command, input=pickle.dumps(data), capture_output=True, check=True)
    assert process.stdout == results.predict(data).to_numpy().tobytes()


def read_archive(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


@pytest.mark.parametrize("with_data", [False, True])
def test_rows_are_saved_only_when_requested(with_data, path):
    data = simulate_data(0, 3000).assign(patient_name="x").rename(index="id-{}".format)
    mp.gam("y ~ s(x, bs='cr') + a + ridge(b + c)", data, weights="w").fit(folds=3).save(
        path, data=with_data
    )
    content = b"".join(read_archive(path).values())
    for name in ("y", "x", "a", "b", "w"):
        assert (data[name].iloc[7].tobytes() in content) == with_data
    assert (b"id-7" in content) == with_data
    assert b"patient_name" not in content
    assert data.z.iloc[7].tobytes() not in content


def test_saved_rows_preserve_index_and_dtypes(path):
    data = simulate_data(0)
    days = pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(data.z.round(2), "D")
    data = data.assign(
        when=days,
        band=pd.cut(data.a, 3),
        day=[datetime.date(2020, 1, 1 + index % 20) for index in range(120)],
        price=[Decimal(index % 7) / 4 for index in range(120)],
        b=data.b.round().astype("Int64").mask(data.index == 3),
        g=data.g.astype("string[pyarrow]"),
    ).set_axis(pd.MultiIndex.from_arrays([data.g, days]))
    formula = "y ~ s(when, k=4) + band + day + price + b + g + factor(price > 1):x"
    results = mp.gam(formula, data, weights=data.w.to_numpy()).fit()
    loaded = save_and_load(results, path, data=True)
    assert_same_predictions(loaded, results, data)
    assert_close(loaded.resid, results.resid)
    assert loaded.resid.index.equals(results.resid.index)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_array_models_load(container, penalty, path):
    data, groups = simulate_grouped_data(0, 40, 90)
    x = container(data[list(groups)].to_numpy())
    model = mp.GAM.from_arrays(x, data.y, penalty, groups=list(groups.values()))
    results = model.fit(folds=3, bounds=(0.05, None))
    loaded = save_and_load(results, path, data=True)
    assert_same_predictions(loaded, results, x)
    assert_close(loaded.fittedvalues, results.fittedvalues, 1e-6)


def test_user_function_must_be_passed_to_load(path, data):
    def squash(x, by):
        return x / (by + abs(x))

    half, k = 0.5, 6
    results = mp.gam("y ~ s(squash(x, half), k=k) + np.where(a > 0, a, 0)", data).fit()
    results.save(path)
    with pytest.raises(mp.ArgumentError, match=r"functions=\{'squash': squash\}"):
        mp.load(path)
    assert_same_predictions(mp.load(path, {"squash": squash}), results, data)


def rewrite_model_json(path, edit, update_checksum):
    entries = read_archive(path)
    entries["model.json"] = edit(entries["model.json"].decode()).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, content in entries.items():
            file.writestr(name, content)
        file.comment = b"0" * 64
    body = buffer.getvalue()[:-64]
    path.write_bytes(
        body + (hashlib.sha256(body).hexdigest().encode() if update_checksum else b"0" * 64)
    )


def test_file_cannot_reference_arbitrary_code(path, data):
    results = mp.gam("y ~ np.tanh(x) + scale(a)", data).fit()
    for old, new, error in (
        ('"np.tanh": "tanh"', '"np.tanh": "load"', mp.ArgumentError),
        ('"scaling"', '"eval"', mp.FileError),
        ('"linear_columns"', '"subprocess.Popen"', mp.FileError),
    ):
        results.save(path)
        assert old in read_archive(path)["model.json"].decode()
        rewrite_model_json(
            path, lambda text, old=old, new=new: text.replace(old, new), update_checksum=True
        )
        with pytest.raises(error):
            mp.load(path)


def test_corrupted_file_is_rejected(path, data):
    mp.gam("y ~ s(x, k=4, bs='cr')", data).fit().save(path)
    content = path.read_bytes()
    for index in np.random.default_rng(0).integers(len(content), size=150).tolist():
        for corrupted in (
            content[:index],
            content[:index] + bytes([content[index] ^ 4]) + content[index + 1 :],
        ):
            path.write_bytes(corrupted)
            with pytest.raises(mp.FileError, match="truncated, altered"):
                mp.load(path)
    path.write_bytes(content)
    rewrite_model_json(
        path, lambda text: text.replace('"nobs": 120', '"nobs": 121'), update_checksum=False
    )
    with pytest.raises(mp.FileError, match="checksum"):
        mp.load(path)
    rewrite_model_json(
        path, lambda text: json.dumps(json.loads(text) | {"version": 99}), update_checksum=False
    )
    with pytest.raises(mp.FileError, match="version 99, from a newer multipen"):
        mp.load(path)


def test_failed_save_preserves_existing_file(path, data, monkeypatch):
    results = mp.gam("y ~ x", data).fit()
    path.write_text("old")
    path.chmod(0o600)

    def raise_disk_full(*_, **__):
        raise OSError("No space left")

    with monkeypatch.context() as patch:
        patch.setattr(np, "save", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            results.save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
    results.save(path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "file", sorted(FILES_DIRECTORY.glob("*/*.multipen")), ids=lambda path: path.stem
)
def test_files_of_every_format_version_load(file):
    loaded = mp.load(file)
    expected = json.loads((file.parent / "answers.json").read_text())[file.stem]
    for name, values in collect_results(loaded, pd.read_csv(file.parent / "new.csv")).items():
        if np.isnan(expected[name]).all():  # undefined for the model with a sparse penalty
            assert file.stem == "sparse"
            np.testing.assert_array_equal(values, expected[name], strict=True)
        else:
            assert_close(values, expected[name], 1e-9)
    assert "Penalised terms" in loaded.summary().tables
    assert loaded.plot().axes
    if loaded.has_rows:
        assert_close(loaded.fittedvalues, loaded.predict(), 1e-4)


def test_schema_matches_current_format_version():
    """A failure means that the format changed: increment `VERSION` and add a migration."""
    directory = FILES_DIRECTORY / f"version_{archive.VERSION}"
    assert describe_schema() == json.loads((directory / "schema.json").read_text())


def test_schema_covers_every_field():
    assert set(RESULT_KEYS.values()) == {*FitState.list_saved_attributes(), "cache"}
    for schema in OBJECT_SCHEMAS:
        assert set(parse_keys(schema.keys).values()) == {f.name for f in fields(schema.cls)} - {
            "private"
        }


def test_default_error_decomposition_is_preserved_by_saving(path):
    results = mp.gam("y ~ s(x, k=30) + s(z, k=30) + s(t, k=30)", make_rows(0, 400)).fit(folds=20)
    results.error_decomposition(method="simulation", draws=2)
    assert_frame_equal(
        save_and_load(results, path).error_decomposition(), results.error_decomposition()
    )


def test_saved_rows_include_lagged_inputs(path, data):
    def lag(values):
        return np.roll(values, 1)

    data["y"] = (3 * lag(data.x) + data.y).mask(data.index % 4 == 0)
    results = mp.gam("y ~ lag(x) + s(z)", data).fit(validation=0.3)
    assert_series_equal(save_and_load(results, path, {"lag": lag}, data=True).resid, results.resid)


DAYS = pd.date_range("2021-03-01", periods=120, name="day")
INDEXES = {
    "daily": DAYS,
    "period": DAYS.to_period("W"),
    "interval": pd.interval_range(0, 120, closed="left"),
    "date interval": pd.IntervalIndex.from_arrays(DAYS, DAYS.shift(2)),
    "fixed offset": DAYS.tz_localize(datetime.timezone(-datetime.timedelta(hours=3, minutes=30))),
    "utc": DAYS.tz_localize("UTC"),
    "named zone": DAYS.tz_localize("Europe/Paris"),
    "duration": pd.timedelta_range(0, periods=120, freq="2h"),
    "uuid": pd.Index([uuid.UUID(int=number) for number in range(120)]),
    "tuple": pd.Index([(number, "a") for number in range(120)], tupleize_cols=False),
    "categorical": pd.CategoricalIndex(pd.cut(np.arange(120), 4)),
    **{
        dtype: pd.Index(np.arange(120)).astype(dtype)
        for dtype in ("UInt8", "int32[pyarrow]", "string", "str", "float32")
    },
    "arrow date": DAYS.astype("timestamp[s][pyarrow]"),
}


@pytest.mark.parametrize("name", INDEXES)
def test_saved_rows_preserve_any_index_type(name, path, data):
    results = mp.gam("y ~ x", data.set_axis(INDEXES[name])).fit()
    assert_series_equal(
        save_and_load(results, path, data=True).resid, results.resid, check_index_type=True
    )


def test_uuid_levels_are_saved(path, data):
    data["subject"] = [uuid.UUID(int=index % 9) for index in range(120)]
    results = mp.gam("y ~ s(subject, bs='re')", data).fit()
    assert_same_predictions(save_and_load(results, path), results, data)


@pytest.mark.parametrize("case", ["stateful", "tensor", "pooled", "counts", "sparse"])
def test_models_and_results_support_pickle_and_deepcopy(case, path):
    formula, model_options, fit_options = CASES[case]
    model, new_data = mp.gam(formula, make_rows(0, 150), **model_options), make_rows(1, 20)
    results = model.fit(**fit_options)
    for clone in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        assert clone(results).summary().as_text() == results.summary().as_text()
        assert_same_predictions(clone(model).fit(**fit_options), results, new_data)
        assert_same_predictions(clone(save_and_load(results, path, data=True)), results, new_data)


def test_models_and_results_transfer_between_processes(data):
    model = mp.gam(FORMULA, data)
    fits = Parallel(2)(delayed(model.fit)(criterion) for criterion in ("reml", "cv"))
    for results in fits:
        assert_close(results.fittedvalues, model.fit(results.criterion).fittedvalues)


def test_frame_attrs_are_not_saved(data, tmp_path):
    data.attrs = {"source": "confidential"}
    mp.gam("y ~ x", data).fit().save(tmp_path / "model", data=True)
    assert b"confidential" not in zipfile.ZipFile(tmp_path / "model").read("model.json")
    assert data.attrs


@pytest.mark.parametrize(
    "dtype", ["Int64", "Float32", "int64[pyarrow]", "double[pyarrow]", "Sparse"]
)
def test_saved_rows_of_any_numeric_dtype_load_in_a_grouped_term(dtype, path, data):
    data["b"] = (3 * data.b).round().astype(dtype).mask(data.index == 3)
    results = mp.gam("y ~ ridge(a + b + c)", data).fit()
    assert_series_equal(save_and_load(results, path, data=True).resid, results.resid)


def test_numpy_datetime_constants_are_saved(path, data):
    data["day"] = pd.date_range("2021-01-01", periods=120, unit="ns")
    start, week = data.day.to_numpy()[7], np.timedelta64(7, "D")
    results = mp.gam("y ~ I((day - start) / week)", data).fit()
    assert_close(results.model.exog.iloc[:, 1], np.arange(120) / 7 - 1)
    assert_close(save_and_load(results, path).predict(data), results.fittedvalues)
