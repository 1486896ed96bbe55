"""Run a job in R, in a child process.

An rpy2 built for another R crashes its process, and rpy2 works only on the main thread. A child
process also allows setting the shared library path, which must be done before Python starts.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from numbers import Real
from pathlib import Path

from multipen import ArgumentError
from r_compat import child
from r_compat.exchange import Job, ScriptOutput, get_csv_path

DEFAULT_TIMEOUT_SECONDS = 600.0
MINIMUM_R_VERSION = (4, 5)
"""rpy2 3.6 cannot load an older R."""

_INSTALL_R = (
    "Install R 4.5 or later with `conda install -c conda-forge r-base r-mgcv r-glmnet`, or from "
    "https://cran.r-project.org, and put it first on PATH."
)
_INSTALL_RPY2 = "Run `python -m pip install --force-reinstall --no-cache-dir --upgrade rpy2`."
_SCRIPT_HINT = "Or use r_compat.write_script, which needs only Rscript, on any machine."
_CRASH_HINT = f"If memory did not run out, rpy2 may not match this R. {_INSTALL_RPY2}"
_EXIT_MESSAGES = {
    child.NO_RPY2: f"rpy2 is not installed. {_INSTALL_RPY2}",
    child.CANNOT_START: f"rpy2 could not start this R. They may be mismatched. {_INSTALL_RPY2}",
    child.SCRIPT_FAILED: "The R script failed.",
}


class RError(RuntimeError):
    """R could not be run. The message gives the fix."""


def run_job(job: Job, timeout: float | None) -> ScriptOutput:
    """Run the job's script with the R on PATH, for at most `timeout` seconds."""
    if timeout is not None and not (isinstance(timeout, Real) and 0 < timeout < 1e6):
        raise ArgumentError(
            f"timeout must be a positive number of seconds, or None, not {timeout!r}."
        )
    with tempfile.TemporaryDirectory() as directory:
        try:
            environment = _build_environment(timeout)
            script = job.write_files(Path(directory))
            # -P omits this directory from sys.path, where its modules could shadow others.
            process = _run_command(
                [sys.executable, "-P", child.__file__, script.name], environment, timeout, directory
            )
        except subprocess.TimeoutExpired:
            raise RError(
                f"R did not finish within {timeout:g} seconds, and was stopped. Increase timeout, "
                f"as in check_{job.check}(results, timeout=3600). {_SCRIPT_HINT}"
            ) from None
        if process.returncode or not get_csv_path(script, "output").exists():
            stderr_tail = "\n".join(process.stderr.strip().splitlines()[-6:])
            cause = _EXIT_MESSAGES.get(
                process.returncode, f"R crashed (status {process.returncode}). {_CRASH_HINT}"
            )
            raise RError(f"{cause} {_SCRIPT_HINT}\n{stderr_tail}".strip())
        return ScriptOutput.from_file(get_csv_path(script, "output"))


def _build_environment(timeout: float | None) -> dict[str, str]:
    """Return the environment in which rpy2 loads the R on PATH. ABI mode needs no rebuild."""
    program = shutil.which("R")
    if program is None:
        raise RError(f"R was not found. {_INSTALL_R} {_SCRIPT_HINT}")
    environment = {key: value for key, value in os.environ.items() if key != "R_HOME"}
    home_query = _run_command([program, "RHOME"], environment, timeout)
    home = home_query.stdout.strip()
    if home_query.returncode or not Path(home, "library").is_dir():
        raise RError(f"{program} is not a working R. {_INSTALL_R}\n{home_query.stderr}".strip())
    version_query = _run_command([program, "--version"], environment, timeout)
    version = re.search(r"(\d+)\.(\d+)\.\d+", version_query.stdout + version_query.stderr)
    if version and (int(version[1]), int(version[2])) < MINIMUM_R_VERSION:
        raise RError(f"{program} is R {version[0]}, which is too old. {_INSTALL_R}")
    libraries = [str(Path(home, "lib")), *filter(None, [environment.get("LD_LIBRARY_PATH")])]
    settings = {
        "R_HOME": home,
        "RPY2_CFFI_MODE": "ABI",
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
    }
    return environment | settings


def _run_command(
    command: list[str],
    environment: dict[str, str],
    timeout: float | None,
    directory: str | None = None,
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        env=environment,
        cwd=directory,
        timeout=timeout,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
