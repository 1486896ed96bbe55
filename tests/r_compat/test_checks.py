"""Each R check accepts valid fits and rejects faulty ones, on recorded outputs and with live R."""

import functools

import pytest

import multipen as mp
import r_compat
from multipen.solvers.coordinates import Coordinates
from tests.r_compat.cases import (
    FAULTY_CASES,
    VALID_CASES,
    fit_case,
    get_recording_path,
    make_grouped_model,
    make_model,
)


@pytest.fixture(params=["recorded", pytest.param("live", marks=pytest.mark.live)])
def run_check(request):
    def run_case(case):
        if request.param == "live":
            return getattr(r_compat, f"check_{case[0]}")(fit_case(case))
        return r_compat.compare_output(fit_case(case), get_recording_path(case))

    return run_case


def get_verdicts(report):
    return report.table.set_index("quantity")["verdict"]


@pytest.mark.parametrize("case", VALID_CASES, ids="-".join)
def test_valid_fit_passes(run_check, case):
    report = run_check(case)
    assert report.ok, report
    assert get_verdicts(report).iloc[0] == "agrees"
    assert "stopped" not in str(report)
    assert f"R {report.versions['R']}" in str(report)
    assert case[0] == "nlm" or case[0] in report.versions


@pytest.mark.parametrize("case", FAULTY_CASES, ids="-".join)
def test_injected_fault_is_reported_in_the_expected_quantity(run_check, case):
    report = run_check(case)
    assert not report.ok
    assert "DIFFERS" in str(report)
    assert get_verdicts(report)[FAULTY_CASES[case][1]] == "differs"
    if case[1].startswith("poor_optimum"):
        assert get_verdicts(report).iloc[0] == "agrees"
        assert "ours is better" not in get_verdicts(report).tolist()


@pytest.mark.parametrize("name", ["reml", "gcv", "tied"])
def test_mgcv_tuning_is_compared(run_check, name):
    report = run_check(("mgcv", name))
    table = report.table.set_index("quantity")
    assert set(table.verdict) == {"agrees"}
    assert abs(table.difference["lambda of s(x) after mgcv tunes"]) < 0.01
    assert "not independently checked" in table.note["edf of ridge(a + b + c) at our lambdas"]


def test_lower_optimum_is_reported_as_better(run_check):
    verdicts = get_verdicts(run_check(("nlm", "paper")))
    assert verdicts.tolist() == ["agrees", "ours is better", "agrees"]


def test_quantities_unsupported_by_mgcv_are_not_checked(run_check):
    verdicts = get_verdicts(run_check(("mgcv", "average")))
    assert verdicts["criterion at our lambdas"] == "agrees"
    assert (
        verdicts["standard errors at our lambdas"] == verdicts["mgcv's own tuning"] == "not checked"
    )


@pytest.mark.parametrize("check_function", [r_compat.check_nlm, r_compat.check_glmnet])
def test_inapplicable_check_does_not_pass(check_function):
    report = check_function(make_model().fit())
    assert not report.ok
    assert set(report.table.verdict) == {"not checked"}


def test_r_error_is_reported_as_not_checked(tmp_path):
    case = ("mgcv", "reml")
    lines = [
        line
        for line in get_recording_path(case).read_text().splitlines()
        if not line.startswith(('"fixed.', '"tuned.'))
    ]
    (tmp_path / "out.csv").write_text("\n".join([*lines[:-1], "fixed.error,no room", lines[-1]]))
    report = r_compat.compare_output(fit_case(case), tmp_path / "out.csv")
    assert not report.ok
    assert "NOT CHECKED" in str(report)
    assert "no room" in str(report)


def test_mismatched_missing_or_truncated_output_is_rejected(tmp_path):
    case = ("mgcv", "reml")
    with pytest.raises(mp.ArgumentError, match="another fit"):
        r_compat.compare_output(make_model().fit(tie="all"), get_recording_path(case))
    with pytest.raises(mp.ArgumentError, match="another fit"):
        r_compat.compare_output(make_model().fit(folds=3), get_recording_path(("mgcv", "average")))
    with pytest.raises(mp.ArgumentError, match="Run the script"):
        r_compat.compare_output(fit_case(case), tmp_path)
    (tmp_path / "cut.csv").write_text(get_recording_path(case).read_text()[:2000])
    with pytest.raises(mp.ArgumentError, match="incomplete or is not the output"):
        r_compat.compare_output(fit_case(case), tmp_path / "cut.csv")


@pytest.mark.parametrize("name", ["params", "cov_params"])
def test_wrong_parametric_table_is_detected(name, monkeypatch):
    case, original = ("mgcv", "reml"), getattr(mp.GAMResults, name)
    if name == "params":
        scaled = property(lambda results: 1.01 * original.fget(results))
    else:
        scaled = functools.partialmethod(lambda *arguments: 1.01 * original(*arguments))
    monkeypatch.setattr(mp.GAMResults, name, scaled)
    assert not r_compat.compare_output(fit_case(case), get_recording_path(case)).ok


def test_wrong_reml_constant_is_detected(monkeypatch):
    constant = property(lambda _: 100.0, lambda _, value: None)
    monkeypatch.setattr(Coordinates, "log_determinant", constant, raising=False)
    assert not r_compat.compare_output(
        fit_case(("mgcv", "reml")), get_recording_path(("mgcv", "reml"))
    ).ok


@pytest.mark.live
@pytest.mark.parametrize(
    "terms",
    [
        "lasso('v*', groups=groups)",
        "s(x) + enet('v*', w='tune')",
        "group_lasso('v*', groups=groups)",
    ],
)
def test_tuned_sparse_fits_match_glmnet(terms):
    report = r_compat.check_glmnet(make_grouped_model(f"y ~ {terms}").fit(folds=3))
    assert report.ok, report
