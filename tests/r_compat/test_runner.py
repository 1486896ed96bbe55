"""Exported R scripts, and the failure modes of running R."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import multipen as mp
import r_compat
from tests.r_compat.cases import make_model

SPECIAL_NAME = "a\"'); stop('ran') #, größe\n=1"


@pytest.fixture
def escaped_results(data):
    data = data.rename(columns={"x": SPECIAL_NAME, "z": "s", "a": "y_1"})
    data["g"] = data.g.map({"p": SPECIAL_NAME, "q": "NA", "r": ""})
    return mp.gam(f"y ~ s(`{SPECIAL_NAME}`) + s(s, name='stop()') + y_1 * g", data).fit()


def test_script_is_model_independent_and_csv_files_contain_no_user_text(escaped_results, tmp_path):
    scripts = [
        r_compat.write_script(results, tmp_path / directory)
        for directory, results in (("a", escaped_results), ("b", make_model().fit()))
    ]
    assert scripts[0].read_text() == scripts[1].read_text()
    for path in (tmp_path / "a").glob("*.csv"):
        assert not set(path.read_text()) & set("\"'();#=ö")


def test_write_script_removes_stale_output(tmp_path):
    (tmp_path / "check_mgcv_output.csv").write_text("old")
    r_compat.write_script(make_model().fit(), tmp_path)
    assert not (tmp_path / "check_mgcv_output.csv").exists()


@pytest.mark.live
def test_exported_script_runs_from_another_directory_with_only_rscript(escaped_results, tmp_path):
    script = r_compat.write_script(escaped_results, tmp_path / "made")
    moved_directory = script.parent.rename(tmp_path / "moved here")
    subprocess.run(["Rscript", moved_directory / script.name], check=True, cwd=tmp_path)
    (moved_directory / "check_mgcv_output.csv").unlink()
    subprocess.run(["Rscript", "-e", "source('moved here/check_mgcv.R')"], check=True, cwd=tmp_path)
    report = r_compat.compare_output(escaped_results, moved_directory)
    assert report.ok, report
    assert report.table.equals(r_compat.check_mgcv(escaped_results).table)


@pytest.mark.live
def test_checks_run_from_threads_and_ignore_a_stale_r_home(monkeypatch):
    monkeypatch.setenv("R_HOME", "/nowhere")
    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(r_compat.check_mgcv, [make_model().fit(), make_model().fit("gcv")]))
    assert [report.ok for report in reports] == [True, True]


def test_missing_r_error_gives_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(r_compat.RError, match=r"R was not found.*conda install"):
        r_compat.check_mgcv(make_model().fit())


def install_mock_r(version, directory, monkeypatch):
    (directory / "library").mkdir()
    program = directory / "R"
    program.write_text(
        f"#!/bin/sh\n[ $1 = RHOME ] && echo '{directory}' || echo 'R version {version} (date)'\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)


@pytest.mark.parametrize("version", ["3.6.3", "4.2.2", "4.4.3"])
def test_unsupported_r_version_error_gives_the_install_command(version, monkeypatch, tmp_path):
    install_mock_r(version, tmp_path, monkeypatch)
    with pytest.raises(r_compat.RError, match=rf"is R {version}.*4\.5 or later.*conda install"):
        r_compat.check_mgcv(make_model().fit())


@pytest.mark.parametrize(
    ("module_source", "message"),
    [
        ("raise ModuleNotFoundError(name='rpy2')", "rpy2 is not installed.*pip install"),
        ("raise OSError('undefined symbol: R_getVar')", "mismatched.*pip install.*R_getVar"),
        ("import os; os.kill(os.getpid(), 9)", "R crashed.*pip install"),
        ("import time; time.sleep(60)", "within 3 seconds.*timeout=3600"),
    ],
)
def test_rpy2_failure_gives_the_corrective_command(module_source, message, monkeypatch, tmp_path):
    install_mock_r("4.5.0", tmp_path, monkeypatch)
    (tmp_path / "rpy2.py").write_text(module_source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(r_compat.RError, match=f"(?s){message}"):
        r_compat.check_mgcv(make_model().fit(), timeout=3)


@pytest.mark.live
def test_missing_r_package_error_gives_the_install_command(monkeypatch, tmp_path):
    (tmp_path / "profile.R").write_text("require <- function(...) FALSE\n")
    monkeypatch.setenv("R_PROFILE_USER", str(tmp_path / "profile.R"))
    with pytest.raises(r_compat.RError, match=r'install.packages\("mgcv"\)'):
        r_compat.check_mgcv(make_model().fit())
