"""The state of a fit, which `GAMResults` wraps and every post-fit function takes.

`GAM.fit` creates a `FitRun`, which references the training rows and the solver. `FitState` derives
from it the values that do not need the rows. Those are what a saved file contains.
"""

import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from multipen.arrays import Bools, Floats
from multipen.design.dataset import Dataset
from multipen.design.design import Design
from multipen.engines import Engine
from multipen.errors import NoRowsError
from multipen.families import Family
from multipen.formula.grids import VariableRange, compute_column_means, compute_variable_ranges
from multipen.formula.model_inputs import ModelInputs
from multipen.formula.model_spec import ModelSpec
from multipen.formula.prepare import PreparedModel
from multipen.inference.covariance import Covariance
from multipen.inference.final_fit import FinalFit, FinalMode
from multipen.inference.satterthwaite import estimate_coefficient_df
from multipen.postfit.uncertainty import FitInference
from multipen.progress import track_progress
from multipen.solvers.splits import Splits
from multipen.threads import configure_threads
from multipen.tuning.criteria import Criterion
from multipen.tuning.tune import TuningResult

VERSIONED_PACKAGES = ("multipen", "numpy", "scipy", "pandas", "patsy", "numba")
MAX_WIDTH_FOR_ALL_COVARIANCES = 1000
"""Up to this many coefficients, a file has the frequentist and unconditional covariances too."""
NO_ROWS_MESSAGE = (
    "This operation needs the training rows, but these results were loaded from a file saved with "
    "data=False. Save with data=True, or fit again."
)


@dataclass(frozen=True, eq=False, repr=False)
class ModelData:
    """The fields of a `GAM`, for the layers below it."""

    inputs: ModelInputs
    prepared: PreparedModel
    warnings: tuple[str, ...]
    """The warnings issued while the model was built."""

    @property
    def row_labels(self) -> pd.Index:
        """The data's index at the rows used."""
        self.prepared.dataset.require_rows("Listing the rows")
        index, is_used = self.inputs.table.frame.index, self.prepared.used_mask
        return index if is_used.all() else index[is_used]


@dataclass(frozen=True)
class FitRun:
    """The arguments and the results of one call of `GAM.fit`, including the training rows."""

    model: ModelData
    criterion: Criterion
    engine: Engine
    tuning: TuningResult
    final_fit: FinalFit
    seed: int
    pool: bool | str
    starts: list[Floats]
    warnings: tuple[str, ...]

    @cached_property
    def inference(self) -> FitInference:
        """The covariances and tests that account for the penalties and their tuning."""
        return FitInference(self.engine, self.final_fit, self.tuning, self.criterion)


class FitState:
    """The results of a fit, whether it was computed in this process or loaded from a file.

    The cached properties are the saved attributes: a file contains every one. Each is computed
    from `run` on first access, unless it was passed in `attributes`. The `run` argument is a
    `FitRun`, a function that refits saved rows, or None for a file without rows.
    """

    def __init__(self, run: FitRun | Callable[[], FitRun] | None, **attributes: Any) -> None:
        self._run = run
        self.cache: dict[str, Any] = {}
        """Expensive results such as tables, by keys like "summary(0.05)". Files store these too."""
        vars(self).update(attributes)

    @classmethod
    def list_saved_attributes(cls) -> list[str]:
        """Return the names of the saved attributes."""
        return [name for name, member in vars(cls).items() if isinstance(member, cached_property)]

    def select_attributes(self, *names: str) -> FitState:
        """Return a state with only the attributes in `names`, small enough to send to workers."""
        return FitState(None, **{name: getattr(self, name) for name in names})

    @property
    def has_run(self) -> bool:
        """Whether `run` is available, if necessary by refitting saved rows."""
        return self._run is not None

    @property
    def is_run_loaded(self) -> bool:
        """Whether `run` is available without refitting."""
        return isinstance(self._run, FitRun)

    @property
    def is_partitioned(self) -> bool:
        """Whether the training rows are in a Dask frame."""
        return self.is_run_loaded and not self.dataset.is_in_memory

    @property
    def has_rows(self) -> bool:
        """Whether the training rows are available in memory."""
        return self.has_run and not self.is_partitioned

    @property
    def run(self) -> FitRun:
        """The run. For a file that contains the rows, the first access refits them."""
        if self._run is None:
            raise NoRowsError(NO_ROWS_MESSAGE)
        if not isinstance(self._run, FitRun):
            self._run = self._run()
        return self._run

    @property
    def dataset(self) -> Dataset:
        """The rows used."""
        return self.run.model.prepared.dataset

    @property
    def splits(self) -> Splits | None:
        """The splits of a holdout or CV, or else None."""
        return self.run.final_fit.problem.splits

    @property
    def design(self) -> Design:
        """The terms, which are available without the run."""
        return self.model_spec.design

    @property
    def term_edf(self) -> pd.Series:
        """The effective degrees of freedom of each term, by label."""
        sums = np.bincount(self.design.term_indices, self.edf)
        return pd.Series(sums, list(self.design.slices), name="edf")

    @property
    def edf_total(self) -> float:
        """The model's effective degrees of freedom."""
        return float(self.edf.sum())

    @property
    def df(self) -> float:
        """The degrees of freedom of t and F, which are infinite if the scale is known."""
        return self.nobs - self.edf_total if self.family.has_scale else np.inf

    @property
    def deviance_explained(self) -> float:
        """1 - `deviance` / `null_deviance`; NaN for a constant response."""
        return 1 - self.deviance / self.null_deviance if self.null_deviance > 0 else np.nan

    @property
    def parameter_count(self) -> float:
        """The parameters that AIC and BIC count, including any scale and family parameter."""
        return (
            self.edf_corrected + self.family.has_scale + self.model_spec.family.has_free_parameter
        )

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return -2 * self.llf + 2 * self.parameter_count

    def compute_coefficient_df(self) -> Floats:
        """Return (p,): `df`, or less where a random effect's variance enters a standard error."""
        design = self.design
        if self.is_withheld.any() or not any(term.is_random for term in design.terms):
            return np.full(design.width, self.df)
        penalty = self.nobs * self.lambdas @ design.penalty_diagonals
        return estimate_coefficient_df(self.covariance, self.scale, design, penalty, self.df)

    def get_or_compute[Result](self, key: str, compute: Callable[[], Result]) -> Result:
        """Return the cached result for `key`, calling `compute` if there is none."""
        if key not in self.cache:
            with configure_threads(self.dataset.matrix_order), track_progress("Summarising"):
                self.cache[key] = compute()
        result: Result = self.cache[key]
        return result

    def get_table(self, key: str, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """Return a copy of a cached table, which the caller may modify."""
        return self.get_or_compute(key, compute).copy()

    def get_covariance(self, kind: str | None) -> Covariance:
        """Return the `kind` of covariance of `coefficients`. None selects the default kind."""
        kind = self.default_covariance_kind if kind is None else kind
        if kind == "bayesian":
            return self.covariance
        return self.get_or_compute(
            f"covariance({kind})", lambda: self.run.inference.compute_covariance(kind)
        )

    @cached_property
    def model_spec(self) -> ModelSpec:
        """The model without its rows."""
        return ModelSpec.from_prepared_model(self.run.model.inputs, self.run.model.prepared)

    @cached_property
    def family(self) -> Family:
        """The family, with any parameter at its estimate."""
        return self.run.final_fit.family

    @cached_property
    def criterion(self) -> str:
        """The name of the tuning criterion."""
        return self.run.criterion.name

    @cached_property
    def final(self) -> FinalMode:
        """The `final` argument of `fit`."""
        return self.run.final_fit.final

    @cached_property
    def seed(self) -> int:
        """The `seed` argument of `fit`."""
        return self.run.seed

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """The warnings issued while the model was built and fitted."""
        return self.run.warnings

    @cached_property
    def versions(self) -> Mapping[str, str]:
        """The versions of Python and of the packages that computed the fit."""
        packages = {name: import_module(name).__version__ for name in VERSIONED_PACKAGES}
        return packages | {"Python": platform.python_version()}

    @cached_property
    def lambdas(self) -> Floats:
        """(J,): every lambda, tuned or fixed."""
        return self.run.tuning.lambdas

    @cached_property
    def criterion_value(self) -> float:
        """The criterion at `lambdas`."""
        return self.run.tuning.convert_score_value(self.run.tuning.optimum.score.value)

    @cached_property
    def converged(self) -> bool:
        """Whether both the tuning and the final fit converged."""
        return self.run.tuning.converged and self.run.final_fit.converged

    @cached_property
    def pooling_spread(self) -> float | None:
        """The standard deviation of the pooled log lambdas, or None without pooling."""
        return self.run.tuning.spread

    @cached_property
    def coefficients(self) -> Floats:
        """(p,): the coefficients of the design's shifted columns."""
        return self.run.final_fit.coefficients

    @cached_property
    def covariance(self) -> Covariance:
        """The Bayesian covariance of `coefficients`."""
        return self.run.final_fit.covariance

    @cached_property
    def default_covariance_kind(self) -> str:
        """The kind of covariance used for standard errors, intervals and bands."""
        with configure_threads(self.dataset.matrix_order):
            return self.run.inference.default_covariance_kind

    @cached_property
    def edf(self) -> Floats:
        """(p,): the effective degrees of freedom of each of the design's shifted columns."""
        return self.run.final_fit.edf

    @cached_property
    def is_aliased(self) -> Bools:
        """(p,): the coefficients that are set to zero because their columns are aliased.

        In a term with a mixing matrix, a combination of coefficients is zero, so none is marked.
        """
        design, is_aliased = self.design, np.zeros(self.design.width, bool)
        is_aliased[self.run.final_fit.aliased] = True
        for label in design.mixing_matrices:
            is_aliased[design.slices[label]] = False
        return is_aliased

    @cached_property
    def is_withheld(self) -> Bools:
        """(p,): the coefficients that get no standard error."""
        return self.run.final_fit.is_withheld

    @cached_property
    def null_space(self) -> Floats:
        """(p, r): the directions of the coefficients that the fitted rows do not determine."""
        return self.run.final_fit.null_space

    @cached_property
    def is_undetermined(self) -> Bools:
        """(p,): under `final="train"`, the coefficients that only validation rows determine."""
        return self.run.final_fit.is_undetermined

    @cached_property
    def is_biased(self) -> Bools:
        """(p,): the coefficients that get no test or interval, because of shrinkage bias."""
        with configure_threads(self.dataset.matrix_order):
            return self.run.inference.is_biased

    @cached_property
    def nobs(self) -> int:
        """The number of rows in the final fit."""
        return self.run.final_fit.row_count

    @cached_property
    def edf_corrected(self) -> float:
        """The total edf, corrected after REML for the uncertainty in the lambdas."""
        with configure_threads(self.dataset.matrix_order):
            return self.run.inference.corrected_edf

    @cached_property
    def deviance(self) -> float:
        """The weighted deviance of the `nobs` rows."""
        return self.run.final_fit.deviance

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the intercept and offset alone."""
        return self.run.final_fit.null_deviance

    @cached_property
    def scale(self) -> float:
        """The dispersion."""
        return self.run.final_fit.scale

    @cached_property
    def llf(self) -> float:
        """The log likelihood of the `nobs` rows."""
        return self.run.final_fit.log_likelihood

    @cached_property
    def variable_ranges(self) -> Mapping[str, VariableRange]:
        """The range over the rows used of each numeric variable that a plot can have on an axis."""
        return compute_variable_ranges(self.run.model.inputs, self.run.model.prepared)

    @cached_property
    def column_means(self) -> Floats:
        """(p,): the column means of the model matrix."""
        return compute_column_means(self.dataset)
