"""The public checks: build a job, run it in R or write it to disk, and report the comparison."""

import os
from pathlib import Path
from typing import Protocol

import numpy as np

import multipen
from multipen import ArgumentError, GAMResults
from multipen.errors import format_suggestion
from r_compat import glmnet, mgcv, nlm
from r_compat.exchange import Job, ScriptOutput
from r_compat.report import ComparisonRow, Report
from r_compat.runner import DEFAULT_TIMEOUT_SECONDS, run_job


class Check(Protocol):
    """A module that prepares the inputs of the R script of the same name, and reads its output."""

    def build_job(self, results: GAMResults) -> Job | str:
        """Return the script's inputs, or the reason why the check does not apply."""

    def compare_results(
        self, results: GAMResults, output: ScriptOutput
    ) -> tuple[list[ComparisonRow], list[str]]:
        """Return the report's rows and notes."""


CHECKS: dict[str, Check] = {"mgcv": mgcv, "nlm": nlm, "glmnet": glmnet}


def check_mgcv(results: GAMResults, *, timeout: float | None = DEFAULT_TIMEOUT_SECONDS) -> Report:
    """Refit in mgcv on its own bases: at our lambdas, and at its own where it has the criterion.

    Parameters
    ----------
    results
        A fit that has its rows in memory.
    timeout
        The time limit for R in seconds, or None for no limit.

    Returns
    -------
    Report
        A verdict on each quantity. If the check does not apply to this fit, the report says why.

    Raises
    ------
    RError
        If R or rpy2 is missing, fails, or exceeds `timeout`.
    """
    return _run_check("mgcv", results, timeout)


def check_nlm(results: GAMResults, *, timeout: float | None = DEFAULT_TIMEOUT_SECONDS) -> Report:
    """Compute the holdout or K-fold loss in R, and minimise it with `nlm` as the paper did.

    Parameters
    ----------
    results
        A fit that has its rows in memory.
    timeout
        The time limit for R in seconds, or None for no limit.

    Returns
    -------
    Report
        A verdict on each quantity. If the check does not apply to this fit, the report says why.

    Raises
    ------
    RError
        If R or rpy2 is missing, fails, or exceeds `timeout`.
    """
    return _run_check("nlm", results, timeout)


def check_glmnet(results: GAMResults, *, timeout: float | None = DEFAULT_TIMEOUT_SECONDS) -> Report:
    """Refit grouped penalties in glmnet, at our lambdas.

    Parameters
    ----------
    results
        A fit that has its rows in memory.
    timeout
        The time limit for R in seconds, or None for no limit.

    Returns
    -------
    Report
        A verdict on each quantity. If the check does not apply to this fit, the report says why.

    Raises
    ------
    RError
        If R or rpy2 is missing, fails, or exceeds `timeout`.
    """
    return _run_check("glmnet", results, timeout)


def write_script(results: GAMResults, folder: str | os.PathLike[str], check: str = "mgcv") -> Path:
    """Write a check as a stand-alone R script with its data, to run on any machine.

    Running it with `Rscript` writes `check_<check>_output.csv` next to it, for `compare_output`.

    Parameters
    ----------
    results
        A fit that has its rows in memory. The data file holds those rows.
    folder
        The output directory, which is created if necessary.
    check
        `"mgcv"`, `"nlm"` or `"glmnet"`.

    Returns
    -------
    pathlib.Path
        The script.
    """
    job = _build_job(check, results)
    if isinstance(job, str):
        raise ArgumentError(f"check={check!r} does not apply to this fit: {job}.")
    Path(folder).mkdir(parents=True, exist_ok=True)
    return job.write_files(Path(folder))


def compare_output(results: GAMResults, path: str | os.PathLike[str]) -> Report:
    """Compare a fit with the output of the script from `write_script`.

    Parameters
    ----------
    results
        The fit that the script was written for. Any other raises `ArgumentError`.
    path
        The script's output file, or a directory that contains exactly one.

    Returns
    -------
    Report
        The same as from the live check.
    """
    paths = sorted(Path(path).glob("check_*_output.csv")) if Path(path).is_dir() else [Path(path)]
    if len(paths) != 1 or not paths[0].is_file():
        raise ArgumentError(
            f"path must be an output file or a directory with exactly one, not {str(path)!r}. "
            "Run the script with Rscript, and pass the file that it writes."
        )
    output = ScriptOutput.from_file(paths[0])
    check, lambdas = output.get_text("check"), output.get_vector("lambda")
    job = _build_job(check, results)
    if (
        isinstance(job, str)
        or output.get_text("outline") != (expected := job.compute_fingerprint())["outline"]
        or abs(output.get_scalar("checksum") - expected["checksum"]) > 1e-5
        or len(lambdas) != len(results.lambdas)
        or not np.allclose(lambdas, results.lambdas, rtol=1e-3, atol=0)
    ):
        raise ArgumentError(
            f"{paths[0]} was written for another fit: its data, terms or options differ. "
            "Call write_script again, and rerun the script."
        )
    return _build_report(check, results, output)


def _build_job(check: str, results: GAMResults) -> Job | str:
    if not isinstance(results, GAMResults):
        raise ArgumentError(
            f"results must be the GAMResults returned by fit(), not {type(results).__name__}."
        )
    if check not in CHECKS:
        raise ArgumentError(f"Unknown check {check!r}. {format_suggestion(check, CHECKS)}")
    return CHECKS[check].build_job(results)


def _run_check(check: str, results: GAMResults, timeout: float | None) -> Report:
    job = _build_job(check, results)
    if isinstance(job, str):
        return Report(
            f"multipen against {check}",
            [ComparisonRow("the fit", note=job)],
            _collect_versions(ScriptOutput({})),
            [],
        )
    return _build_report(check, results, run_job(job, timeout))


def _build_report(check: str, results: GAMResults, output: ScriptOutput) -> Report:
    rows, notes = CHECKS[check].compare_results(results, output)
    notes += [
        f"R warned: {' '.join(text.split())}"
        for text in dict.fromkeys(output.values.get("warning", []))
    ]
    return Report(f"multipen against {check}", rows, _collect_versions(output), notes)


def _collect_versions(output: ScriptOutput) -> dict[str, str]:
    r_versions = {
        k.removeprefix("version."): output.get_text(k)
        for k in output.values
        if k.startswith("version.")
    }
    return {"multipen": multipen.__version__} | r_versions
