"""Regression with many penalty parameters, each tuned from the data.

>>> import multipen as mp
>>> results = mp.gam("above_median ~ s(low_income) + s(salary)", mp.datasets.schools()).fit()
>>> list(results.lambdas.index)
['s(low_income)', 's(salary)']
"""

from typing import TYPE_CHECKING

from multipen import datasets, families, simulate
from multipen.errors import (
    AliasingWarning,
    ArgumentError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    FileError,
    FormulaError,
    MultipenError,
    MultipenWarning,
    NoRowsError,
    SeparationWarning,
    UnsupportedError,
)
from multipen.loading import load
from multipen.model import GAM, gam
from multipen.penalties import Penalty
from multipen.results import GAMResults, anova

__version__ = "0.2.0"

__all__ = [
    "GAM",
    "AliasingWarning",
    "ArgumentError",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "FileError",
    "FormulaError",
    "GAMResults",
    "MultipenError",
    "MultipenWarning",
    "NoRowsError",
    "Penalty",
    "SeparationWarning",
    "UnsupportedError",
    "anova",
    "datasets",
    "families",
    "gam",
    "load",
    "simulate",
]

# The estimators need scikit-learn, so they load on first use and stay out of `__all__`.
if TYPE_CHECKING:
    from multipen.estimators import GAMClassifier as GAMClassifier
    from multipen.estimators import GAMRegressor as GAMRegressor
else:

    def __getattr__(name):
        if name not in ("GAMClassifier", "GAMRegressor"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from multipen import estimators

        return getattr(estimators, name)
