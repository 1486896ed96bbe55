"""The files exchanged with R: `Job` writes a script's inputs, and `ScriptOutput` reads its output.

The script is the same text for every model. The data file has only numbers under generated names.
The model and output files are `key,value` rows, and a key repeats to make a vector.
"""

import csv
import hashlib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from multipen import ArgumentError
from multipen.arrays import Floats


@dataclass(frozen=True)
class Job:
    """The inputs of one R script."""

    check: str
    data: dict[str, Any]
    """Columns, one value for each row used."""
    model: dict[str, Any]
    """Scalars and vectors, of numbers or generated names."""

    def compute_fingerprint(self) -> dict[str, Any]:
        """Identify the inputs, except for the lambdas, so that a stale output can be detected.

        `outline` hashes the keys, lengths and strings. `checksum` summarizes the numbers, and is
        compared with a tolerance because rounding differs between machines.
        """
        digest, checksum = hashlib.sha256(), 0.0
        for key, values in (self.data | self.model).items():
            vector = np.ravel(values)
            is_text = vector.dtype.kind == "U"
            digest.update(repr((key, vector.tolist() if is_text else len(vector))).encode())
            if (
                not is_text
                and "lambda" not in key
                and key != "family_parameter"
                and np.abs(vector := np.nan_to_num(vector * 1.0, posinf=0)).any()
            ):
                magnitude = np.abs(vector).mean()
                checksum += (
                    np.log(magnitude)
                    + vector @ np.cos(np.arange(len(vector))) / magnitude / len(vector) ** 0.5
                )
        return {"outline": digest.hexdigest(), "checksum": checksum}

    def write_files(self, directory: Path) -> Path:
        """Write the script and its inputs, and return the script's path."""
        script = directory / f"check_{self.check}.R"
        sources = resources.files("r_compat") / "scripts"
        parts = [(sources / f"{name}.R").read_text("utf-8") for name in ("common", self.check)]
        script.write_text("\n".join([f'check <- "{self.check}"', *parts]), encoding="utf-8")
        pd.DataFrame(self.data).to_csv(get_csv_path(script, "data"), index=False)
        with get_csv_path(script, "model").open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["key", "value"])
            for key, values in (self.model | self.compute_fingerprint()).items():
                vector = np.ravel(values)
                writer.writerows(
                    [key, v] for v in (vector * 1 if vector.dtype == bool else vector).tolist()
                )
        get_csv_path(script, "output").unlink(missing_ok=True)  # remove a stale output
        return script


def get_csv_path(script: Path, kind: str) -> Path:
    """Return the path of a script's `data`, `model` or `output` file."""
    return script.with_name(f"{script.stem}_{kind}.csv")


@dataclass(frozen=True)
class ScriptOutput:
    """The parsed output file of an R script."""

    values: dict[str, list[str]]

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read an output file. Its last row shows that the script finished."""
        with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            rows = [row for row in csv.reader(file) if row]
        if rows[-1:] != [["finished", "1"]] or any(len(row) != 2 for row in rows):
            raise ArgumentError(
                f"{path} is incomplete or is not the output of a check. Run the script again, "
                "and copy the file that ends in _output.csv unchanged."
            )
        values: dict[str, list[str]] = {}
        for key, value in rows:
            values.setdefault(key, []).append(value)
        return cls(values)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def get_text(self, key: str) -> str:
        """Return the text under `key` with whitespace collapsed, or "" if it is absent."""
        return " ".join(" ".join(self.values.get(key, [])).split())

    def get_vector(self, key: str) -> Floats:
        """Return a vector. R's NA becomes NaN."""
        return np.array(["nan" if v == "NA" else v for v in self.values.get(key, [])], dtype=float)

    def get_scalar(self, key: str) -> float:
        """Return a scalar."""
        return float(self.get_vector(key)[0])
