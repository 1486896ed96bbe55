"""Tables, regularization paths and plots of grouped terms."""

import numpy as np
import pytest
from matplotlib import pyplot as plt

import multipen as mp
from tests.helpers import assert_close, simulate_grouped_data

LAMBDAS = {"a": 0.05, "b": 0.1, "c": 0.15}


def fit_groups(penalty, included_groups="abc", **options):
    data, groups = simulate_grouped_data(0, 70, 30)
    data = data.drop(
        columns=[name for name, label in groups.items() if label not in included_groups]
    )
    model = mp.gam(f"y ~ x + {penalty}('v*', groups=groups, name='v')", data, weights="w")
    return model.fit(
        lambdas={f"v[{label}]": LAMBDAS[label] for label in included_groups}, **options
    )


@pytest.mark.parametrize(
    ("penalty", "criterion", "loss_criterion"),
    [
        ("lasso", "cv", "cv"),
        ("group_lasso", "holdout", "holdout"),
        ("ridge", "cv", "cv"),
        ("ridge", "reml", "loo"),
    ],
)
def test_loss_rise_matches_a_refit_without_the_group(penalty, criterion, loss_criterion):
    results = fit_groups(penalty, criterion=criterion)
    table, full_loss = (
        results.group_table(),
        fit_groups(penalty, criterion=loss_criterion).criterion_value,
    )
    loss_increases = [
        fit_groups(penalty, included_groups, criterion=loss_criterion).criterion_value - full_loss
        for included_groups in ("bc", "ac", "ab")
    ]
    assert_close(table.loss_rise, loss_increases, 1e-3)
    assert list(table["lambda"]) == list(LAMBDAS.values())
    assert list(table["size"]) == [10] * 3
    assert table.nonzeros.sum() == np.count_nonzero(results.params[2:])
    assert table.edf.sum() == pytest.approx(results.edf["v"])


def test_selected_coefficients_have_no_standard_errors():
    results = fit_groups("lasso")
    for values in (results.bse, results.pvalues, results.conf_int()[0], results.cov_params()["x"]):
        assert values.isna().all()
    assert results.get_prediction().se_mean.isna().all()
    with pytest.raises(mp.ArgumentError, match="no standard error"):
        results.t_test("v0_0 = 0")
    assert "v0_0" not in str(results.summary())
    assert "non-zeros" in str(results.summary())


@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
def test_path_matches_a_refit_at_each_multiplier(penalty, monkeypatch):
    results = fit_groups(penalty, folds=3)
    path = results.path([1, 3])
    monkeypatch.setitem(globals(), "LAMBDAS", {k: 3 * v for k, v in LAMBDAS.items()})
    for multiplier, refit in ((1, results), (3, fit_groups(penalty, folds=3))):
        assert_close(
            path.coefficients.loc[multiplier], refit.params[path.coefficients.columns], 1e-7
        )
        assert path.criterion[multiplier] == pytest.approx(refit.criterion_value)
    with pytest.raises(mp.ArgumentError, match="positive"):
        results.path([0])


def test_plots_show_the_values_of_their_tables():
    results = fit_groups("lasso", folds=3)
    values = results.coefficient_table().standardized
    points = results.plot_coefficients().axes[0].collections[1].get_offsets()
    assert_close(points[:, 1], values[values != 0])
    coefficient_axes, criterion_axes = results.plot_path().axes
    assert len(coefficient_axes.lines) == results.path().coefficients.shape[1] + 1
    assert_close(criterion_axes.lines[0].get_ydata(), results.path().criterion)
    plt.close("all")


def test_group_table_raises_without_a_grouped_term():
    with pytest.raises(mp.ArgumentError, match="no grouped term"):
        mp.gam("y ~ s(x)", simulate_grouped_data(0)[0]).fit().group_table()
