"""Models of Dask frames match the models of the same rows in memory."""

import os
import pickle
import signal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from pandas.testing import assert_frame_equal, assert_series_equal

import multipen as mp
from multipen.formula import partition_reader
from multipen.formula.terms import margins
from tests.helpers import FORMULA, assert_close, simulate_smooth_data

ROW_COUNT = 900


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def frame():
    """Rows sorted by `g`, so that partitions lack levels. `o` is missing in the first third."""
    data, rng = simulate_smooth_data(0, ROW_COUNT).sort_values("g"), np.random.default_rng(0)
    mean = np.exp(data.y / 4)
    data = data.assign(
        count=rng.negative_binomial(4, 4 / (4 + 2 * mean)),
        amount=rng.gamma(4, mean / 4),
        claim=rng.gamma(2 * rng.poisson(mean), 1),
        won=np.where(rng.random(ROW_COUNT) < mean / (1 + mean), "yes", "no"),
        fold=rng.choice(list("abc"), ROW_COUNT),
        held=rng.random(ROW_COUNT) < 0.3,
        keep=rng.random(ROW_COUNT) < 0.95,
    ).reset_index(drop=True)
    data.loc[:299, "o"] = np.nan
    data.loc[500:600:10, "g"] = "p"
    data.loc[::50, "w"] = 0
    return data


def fit_dask_and_pandas(formula, frame, model_options=None, partition_count=3, **fit_options):
    dask_frame = dd.from_pandas(frame, npartitions=partition_count)
    return (
        mp.gam(formula, data, **model_options or {}).fit(**fit_options)
        for data in (dask_frame, frame)
    )


def assert_same_fit(actual, expected, frame):
    assert actual.nobs == expected.nobs
    assert_close(actual.predict(frame), expected.predict(frame), 1e-6)
    errors = [results.get_prediction(frame).se_mean for results in (actual, expected)]
    if expected.state.design.is_sparse.any():
        assert np.isnan(errors).all()
    else:
        assert_close(*errors, 1e-6)
    assert_close(actual.predict(frame, "terms"), expected.predict(frame, "terms"), 1e-6)
    for name in ("edf", "criterion_value", "deviance", "null_deviance", "scale", "llf"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), 1e-6, 1e-6)


@pytest.mark.parametrize(
    "terms",
    [
        "s(x) + s(z, bs='cr') + s(t, bs='cc') + s(a, bs='ps') + g * b + offset(o / 9)",
        "s(x, k=5) + te(x, z, k=4) + ti(a, t, k=3) + s(h, bs='re') + relevel(g, 'r')",
        "s(x, by=g, k=5) + s(z, by=a, k=5) + s(b, c, k=8) + I(t > 0.5) + poly(t, 2, raw=TRUE) - 1",
        "s(x, id=1) + s(a, id=1) + ridge(b + c + h) + factor(round(t)) + s(round(z), bs='ss')",
    ],
)
def test_term_types_match_in_memory_fit(terms, frame):
    model_options = {"weights": "w", "subset": "keep", "select": "id=" not in terms}
    actual, expected = fit_dask_and_pandas(f"y ~ {terms}", frame, model_options)
    assert_same_fit(actual, expected, frame)
    assert list(actual.summary().header.items()) == list(expected.summary().header.items())
    label = actual.edf.index[-2]
    assert_frame_equal(actual.term_frame(label), expected.term_frame(label), atol=1e-5)


@pytest.mark.parametrize(
    "fit_options",
    [
        {"criterion": "gcv"},
        {"folds": "fold", "final": "average"},
        {"validation": "held", "final": "train"},
    ],
    ids=["gcv", "cv", "holdout"],
)
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("won", "binomial(probit)")])
def test_criteria_match_in_memory_fit(response, family, fit_options, frame):
    actual, expected = fit_dask_and_pandas(
        f"{response} ~ s(x, k=6) + g", frame, {"family": family}, 2, **fit_options
    )
    assert_same_fit(actual, expected, frame)
    assert actual.summary().as_text() == expected.summary().as_text()


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("count", "poisson"),
        ("count", "quasipoisson"),
        ("count", "nb"),
        ("cbind(count, 2 * held)", "binomial"),
        ("amount", "gamma(log)"),
        ("amount", "inverse_gaussian(log)"),
        ("claim", "tweedie"),
    ],
)
def test_families_match_in_memory_fit(response, family, frame):
    model_options = {"family": family, "exposure": None if family == "binomial" else "t"}
    formula = f"{response} ~ s(x, k=5) + offset(-log(t))"
    assert_same_fit(*fit_dask_and_pandas(formula, frame, model_options, 2), frame)


def test_sparse_terms_match_in_memory_fit(frame):
    actual, expected = fit_dask_and_pandas(
        "y ~ s(x) + enet(a + b + c + t) + group_lasso(h)", frame, folds="fold"
    )
    assert_same_fit(actual, expected, frame)
    assert "Groups" in actual.summary().tables


def test_large_partitions_are_chunked_and_distinct_values_are_subsampled(frame, monkeypatch):
    monkeypatch.setattr(partition_reader, "MAX_CHUNK_ROWS", 100)
    monkeypatch.setattr(margins, "MAX_DISTINCT_VALUES", 200)
    formula = "y ~ s(x, bs='cr') + s(z)"
    single_partition, four_partitions = (
        mp.gam(formula, dd.from_pandas(frame, npartitions=n)) for n in (1, 4)
    )
    assert_close(single_partition.knots["s(x)"], four_partitions.knots["s(x)"], 0)
    assert single_partition.knots["s(x)"][[0, -1]].tolist() == [frame.x.min(), frame.x.max()]
    knots = {"x": single_partition.knots["s(x)"], "z": single_partition.knots["s(z)"]}
    assert_same_fit(single_partition.fit(), mp.gam(formula, frame, knots=knots).fit(), frame)


def test_random_folds_are_determined_by_seed(frame):
    model = mp.gam("y ~ s(x)", dd.from_pandas(frame, npartitions=3))
    original, same_seed, other_seed = (model.fit(folds=7, seed=seed) for seed in (1, 1, 2))
    assert original.criterion_value == same_seed.criterion_value != other_seed.criterion_value
    assert sum(original.splits.held_out_sizes) == ROW_COUNT
    assert np.ptp(original.splits.held_out_sizes) <= 3
    assert 0.2 < model.fit(validation=0.25).splits.held_out_sizes[0] / ROW_COUNT < 0.3


def test_per_row_results_are_lazy(frame, tmp_path):
    actual, expected = fit_dask_and_pandas(
        "count ~ a + g + offset(o / 9)", frame, {"family": "poisson"}
    )
    reads = []
    new_data = dd.from_pandas(frame, npartitions=3).map_partitions(
        lambda partition: reads.append(1) or partition, meta=frame.head(0)
    )
    actual.save(tmp_path / "model")
    lazy_results = (
        mp.load(tmp_path / "model").predict(new_data),
        actual.get_prediction(new_data).summary_frame(),
    )
    assert not reads
    assert_series_equal(lazy_results[0].compute(), expected.predict(frame))
    assert_frame_equal(lazy_results[1].compute(), expected.get_prediction(frame).summary_frame())
    assert_series_equal(actual.predict().compute(), expected.fittedvalues)
    assert_series_equal(actual.resid_deviance.compute(), expected.resid_deviance)
    assert_series_equal(actual.resid_anscombe.compute(), expected.resid_anscombe)
    with pytest.raises(mp.DataError, match="needs the column 'a'"):
        actual.predict(new_data.drop(columns="a"))


def test_unsupported_operations_raise_specific_errors(frame, tmp_path):
    dask_frame = dd.from_pandas(frame, npartitions=2)
    model = mp.gam(FORMULA, dask_frame)
    results = model.fit()
    for name, call in {
        "scale": lambda: mp.gam("y ~ scale(x)", dask_frame),
        r"mean\(x\)": lambda: mp.gam("y ~ I(x - mean(x))", dask_frame),
        "lasso.*poisson": lambda: mp.gam("count ~ lasso(a + b)", dask_frame, "poisson"),
        "weights must be a column": lambda: mp.gam("y ~ x", dask_frame, weights=dask_frame.w),
        "Dask collection": lambda: mp.gam("y ~ x", frame, weights=dask_frame.w),
        "No rows are left": lambda: mp.gam(
            "y ~ o", dask_frame.partitions[0].head(9, compute=False)
        ),
        "loo": lambda: model.fit("loo"),
        "folds must be": lambda: model.fit(folds=frame.fold),
        "validation must be": lambda: model.fit(validation=dask_frame),
        "compare_tyings": model.compare_tyings,
        "check": results.check,
        "lipschitz": results.lipschitz,
        "exact decomposition": lambda: results.error_decomposition("y"),
        "data=True": lambda: results.save(tmp_path / "model", data=True),
        "rows in memory": lambda: model.exog,
    }.items():
        with pytest.raises(mp.MultipenError, match=name):
            call()


def test_cluster_fit_recovers_from_worker_failure(frame, tmp_path):
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path)
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
    with (
        dask.config.set(scheduler=None),
        LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        Client(cluster) as client,
    ):
        model = mp.gam(FORMULA, dd.read_parquet(tmp_path), weights="w")
        target_pid, marker_path = next(iter(client.run(os.getpid).values())), tmp_path / "killed"

        def kill_target_worker(partition):
            if os.getpid() == target_pid:
                marker_path.touch()
                os.kill(target_pid, signal.SIGKILL)
            return partition

        assert_same_fit(model.fit(), mp.gam(FORMULA, frame, weights="w").fit(), frame)
        failing_frame = dd.read_parquet(tmp_path).map_partitions(
            kill_target_worker, meta=model.inputs.table.frame
        )
        actual = mp.gam(FORMULA, failing_frame).fit(folds="fold")
        assert marker_path.exists()
        assert_same_fit(actual, mp.gam(FORMULA, frame).fit(folds="fold"), frame)

        in_memory_model = mp.gam("y ~ s(x) + s(z)", frame)
        with parallel_config("dask"):
            tyings = in_memory_model.compare_tyings(folds=3, n_jobs=2)
            study = mp.simulate.run_study(mp.simulate.simulation_1, 2, [1], n_jobs=2)
    assert_frame_equal(tyings.table, in_memory_model.compare_tyings(folds=3).table)
    assert_frame_equal(study, mp.simulate.run_study(mp.simulate.simulation_1, 2, [1]))


@pytest.mark.parametrize("fit_options", [{"folds": 3}, {"validation": 0.3}], ids=["cv", "holdout"])
def test_random_splits_are_invariant_to_row_order_within_partitions(fit_options, frame):
    ordered_frame = dd.from_pandas(frame, npartitions=3)
    shuffled_frame = ordered_frame.map_partitions(lambda partition: partition.sample(frac=1))
    actual, expected = (
        mp.gam("won ~ s(x, k=5)", data, "binomial").fit(**fit_options)
        for data in (shuffled_frame, ordered_frame)
    )
    assert_same_fit(actual, expected, frame)


def test_categories_are_independent_of_partitioning(frame):
    frame = frame.sort_values(["won", "g"], ascending=False, ignore_index=True)
    dask_frame = dd.from_pandas(frame, npartitions=4)
    expected = mp.gam("won ~ x + g", frame, "binomial").fit().params
    results = mp.gam(
        "won ~ x + g", dask_frame.astype({"won": "category", "g": "category"}), "binomial"
    ).fit()
    assert_series_equal(results.params, expected)
    assert_series_equal(
        pickle.loads(pickle.dumps(results)).fittedvalues.compute(), results.fittedvalues.compute()
    )
    assert_same_fit(
        mp.gam("y ~ x + g", dask_frame.categorize(["g"])).fit(),
        mp.gam("y ~ x + g", frame).fit(),
        frame,
    )


@pytest.mark.parametrize(("ordered", "drop_unused"), [(False, False), (True, False), (False, True)])
def test_parquet_category_order_is_preserved(frame, tmp_path, ordered, drop_unused):
    frame = frame.astype(
        {
            "g": pd.CategoricalDtype(["r", "p", "q"], ordered),
            "won": pd.CategoricalDtype(["yes", "no"], ordered),
        }
    )
    first_partition = frame[:100].assign(g=frame.g[:100].cat.remove_unused_categories())
    (first_partition if drop_unused else frame[:100]).to_parquet(tmp_path / "0.parquet")
    frame[100:].to_parquet(tmp_path / "1.parquet")
    expected = mp.gam("won ~ x + g", frame, "binomial").fit()
    results = mp.gam("won ~ x + g", dd.read_parquet(tmp_path), "binomial").fit()
    assert_series_equal(results.params, expected.params)
    assert_close(results.fittedvalues.compute(), expected.fittedvalues)
    assert_close(results.predict(dd.read_parquet(tmp_path)).compute(), expected.fittedvalues)


def test_conflicting_category_orders_are_rejected(frame, tmp_path):
    for index, order in enumerate(["rpq", "pqr"]):
        dtype = pd.CategoricalDtype(list(order), ordered=True)
        frame.astype({"g": dtype}).to_parquet(tmp_path / f"{index}.parquet")
    with pytest.raises(mp.DataError, match="'g' is ordered, but its partitions have different"):
        mp.gam("y ~ g", dd.read_parquet(tmp_path))


def test_text_dates_emit_a_warning(frame):
    frame = frame.assign(day=np.resize(["2020-01-01", "2020-01-02", "2020-01-03"], ROW_COUNT))
    with pytest.warns(mp.DataWarning, match="dates as text"):
        mp.gam("y ~ day", dd.from_pandas(frame, npartitions=2))
