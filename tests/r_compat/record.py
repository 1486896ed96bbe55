"""Regenerate the recorded R outputs (`make record-r`). Each file lists the R package versions."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import r_compat
from tests.r_compat.cases import (
    FAULTY_CASES,
    RECORDING_DIRECTORY,
    VALID_CASES,
    fit_case,
    get_recording_path,
)

if __name__ == "__main__":
    for stale_path in RECORDING_DIRECTORY.glob("*.csv"):
        stale_path.unlink()
    for case in (*VALID_CASES, *FAULTY_CASES):
        with tempfile.TemporaryDirectory() as output_directory:
            subprocess.run(
                ["Rscript", r_compat.write_script(fit_case(case), output_directory, case[0])],
                check=True,
            )
            shutil.copy(next(Path(output_directory).glob("*_output.csv")), get_recording_path(case))
