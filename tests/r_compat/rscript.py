"""Run R code directly, for tests that must be independent of r_compat's translation."""

import io
import subprocess
import tempfile

import pandas as pd


def evaluate_r(code, data=None):
    """Evaluate the R `code` with `data` bound to `d`, and return the resulting data frame."""
    read_statement = (
        "d <- read.csv(file('stdin'), stringsAsFactors = TRUE)" if data is not None else ""
    )
    script = (
        f"suppressMessages(library(mgcv)); {read_statement}\n"
        f"write.csv({{{code}}}, row.names = FALSE)"
    )
    input_csv = "" if data is None else data.to_csv(index=False)
    with tempfile.NamedTemporaryFile("w", suffix=".R") as file:  # `Rscript -e` limits its length
        file.write(script)
        file.flush()
        process = subprocess.run(
            ["Rscript", file.name], input=input_csv, capture_output=True, text=True
        )
    assert process.returncode == 0, process.stderr
    return pd.read_csv(io.StringIO(process.stdout))
