"""`GAM`, the public model class: a formula bound to data. `GAM.fit` runs the steps of a fit."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from multipen.arguments.keywords import validate_keywords
from multipen.arguments.lambdas import parse_lambda_map, parse_pool, parse_starts
from multipen.arguments.method import read_job_count, read_seed, resolve_criterion
from multipen.arguments.partitioned_splits import read_partitioned_splits
from multipen.arguments.splits import is_frame, read_folds, read_validation
from multipen.data.table import Table
from multipen.engines import create_engine
from multipen.engines.shared_lambda import tune_lambdas
from multipen.errors import record_warnings
from multipen.families import Family
from multipen.formula.array_interface import convert_arrays_to_formula, convert_new_data
from multipen.formula.model_inputs import ModelInputs
from multipen.formula.model_spec import ModelSpec
from multipen.formula.parsing.syntax import format_node
from multipen.formula.prepare import PreparedModel, prepare_model
from multipen.formula.prepare_partitioned import prepare_partitioned_model
from multipen.postfit.fit_state import FitRun, FitState, ModelData
from multipen.postfit.fit_validation import (
    check_fit,
    check_problem,
    check_random_effects,
    check_unpenalized_width,
)
from multipen.postfit.tying_comparison import TyingComparison, compare_tyings
from multipen.progress import track_progress
from multipen.results import GAMResults
from multipen.threads import configure_threads


@dataclass(frozen=True, eq=False)
class GAM:
    """An additive model with a lambda for each penalised term, bound to its data.

    Make one with `gam`, which is `GAM.from_formula`, or with `GAM.from_arrays`. It keeps its own
    copy of the data, and `fit` never changes it, so one model can be fitted in many ways.
    """

    inputs: ModelInputs = field(repr=False)
    prepared: PreparedModel = field(repr=False)
    warnings: tuple[str, ...] = field(repr=False, default=())
    """The warnings issued while the model was built."""

    @classmethod
    def from_inputs(cls, inputs: ModelInputs, issued_warnings: Iterable[str] = ()) -> Self:
        """Build a model from `inputs`, without repeating `issued_warnings`. This is internal."""
        with record_warnings(issued_warnings) as messages, track_progress("Reading the data"):
            prepared = (
                prepare_model(inputs)
                if inputs.dask_frame is None
                else prepare_partitioned_model(inputs)
            )
            return cls(inputs, prepared, tuple(messages))

    @classmethod
    @validate_keywords
    def from_formula(
        cls,
        formula: str,
        data: Any,
        family: Any = "gaussian",
        weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        subset: Any = None,
        missing: str = "drop",
        select: bool = False,
        knots: Any = None,
    ) -> Self:
        """Build a model, computing its knots, levels and scales from the data.

        Parameters
        ----------
        formula
            As in mgcv, such as `"y ~ s(x1) + s(x2) + ridge(a + b) + site"`.
        data
            A pandas, polars or Dask frame, or a mapping of columns.
        family
            A name such as `"binomial"`, `"poisson"`, `"gamma"`, `"inverse_gaussian"`,
            `"negative_binomial"` or `"tweedie"`; R's call as text; an object from
            `multipen.families`; or a statsmodels family.
        weights
            A column's name, a Series (aligned by index) or an array. A row of zero weight is
            treated as absent.
        offset
            Given in the same ways. It is added to the linear predictor.
        exposure
            Given in the same ways. It multiplies the mean, and needs a log link.
        subset
            True on the rows to use, given in the same ways.
        missing
            `"drop"` the rows with a missing value in anything that the model uses, or `"raise"`.
        select
            Whether to penalise each smooth's null space too, so that the term can vanish.
        knots
            A mapping from a smooth's covariate to its knots.

        Returns
        -------
        GAM
            The model, ready to `fit`.
        """
        inputs = ModelInputs.from_arguments(
            formula, data, weights, offset, subset, missing, knots, select=select
        )
        return cls.from_inputs(inputs.with_family(family, exposure))

    @classmethod
    @validate_keywords
    def from_arrays(
        cls,
        X: Any,  # noqa: N803
        y: Any,
        penalty: str = "lasso",
        *,
        groups: Any = None,
        shared: bool = False,
        w: float | str | None = None,
        clip: float | None = None,
        standardize: bool = True,
        intercept: bool = True,
        unpenalized: Any = None,
        family: Any = "gaussian",
        weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        missing: str = "drop",
    ) -> Self:
        """Build the model `y ~ unpenalized + penalty(X)`, whose term is labelled `X`.

        Parameters
        ----------
        X
            A two-dimensional array, a SciPy sparse matrix, or a data frame. `predict` then takes
            the same, and `validation` a mapping with the keys `X` and `y`.
        y
            The response, with a value for each row of `X`.
        penalty
            `"ridge"`, `"lasso"`, `"enet"`, `"group_lasso"` or `"sparse_group_lasso"`.
        groups
            A label for each column of `X`. Each group gets its own lambda.
        shared
            Whether the groups share one lambda instead, as in the classic group lasso.
        w
            The weight of the ridge part that a sparse penalty adds, or `"tune"` to give that part
            its own lambda. The default is none, except that `"enet"` matches glmnet's alpha = 0.5.
        clip
            For `"lasso"` and `"enet"`, a limit on the size of each standardised coefficient.
        standardize
            Whether to penalise the columns as if each had unit variance. The coefficients are in
            the data's units either way.
        intercept
            Whether the model has an unpenalised constant.
        unpenalized
            An array or a data frame of further columns, which get no penalty. `predict` and
            `validation` then take a mapping that also has the key `unpenalized`.
        family, weights, offset, exposure, missing
            As for `gam`.

        Returns
        -------
        GAM
            The model, ready to `fit`.
        """
        options = {"groups": groups, "shared": shared, "w": w, "clip": clip}
        formula, data, scope, arrays = convert_arrays_to_formula(
            X, y, penalty, options | {"standardize": standardize}, intercept, unpenalized
        )
        inputs = ModelInputs.from_arguments(
            formula, data, weights, offset, None, missing, None, scope
        )
        inputs = inputs.with_family(family, exposure)
        return cls.from_inputs(replace(inputs, array_columns=arrays))

    def __repr__(self) -> str:
        return f"<GAM {self.formula}; {self.prepared.dataset.row_count} rows>"

    @property
    def formula(self) -> str:
        """The formula's text."""
        return self.inputs.formula.text

    @property
    def family(self) -> Family:
        """The family as it was given. The results have it with its parameter estimated."""
        return self.inputs.family

    @property
    def row_labels(self) -> pd.Index:
        """The data's index at the rows used."""
        return self._data.row_labels

    @property
    def endog(self) -> pd.Series:
        """The response at the rows used."""
        name = format_node(self.inputs.formula.response)
        return pd.Series(self.prepared.dataset.response, self.row_labels, name=name, copy=True)

    @property
    def exog(self) -> pd.DataFrame:
        """The model matrix at the rows used, recomputed on each access."""
        dataset = self.prepared.dataset
        design = dataset.design
        matrix = design.to_data_columns(design.build_block(dataset.variables, dataset.all_rows))
        return pd.DataFrame(matrix, self.row_labels, design.names)

    @property
    def penalties(self) -> dict[str, pd.DataFrame]:
        """The matrix S of each quadratic penalty by label, over its own columns of `exog`."""
        return self.model_spec.penalties

    @property
    def knots(self) -> dict[str, Any]:
        """Each smooth's knots, by the term's label."""
        return self.model_spec.knots

    @property
    def model_spec(self) -> ModelSpec:
        """The model without its rows. This is internal."""
        return ModelSpec.from_prepared_model(self.inputs, self.prepared)

    @validate_keywords
    def fit(
        self,
        criterion: str = "auto",
        *,
        folds: Any = None,
        validation: Any = None,
        final: str = "refit",
        tie: Any = None,
        pool: bool | str = "auto",
        lambdas: Any = None,
        bounds: Any = None,
        starts: Any = None,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> GAMResults[Self]:
        """Tune the lambdas and fit the model.

        Parameters
        ----------
        criterion
            `"reml"`, `"gcv"`, `"loo"`, `"cv"` or `"holdout"`. `"auto"` is REML, unless a penalty
            is not quadratic, or `folds`, `validation` or `final` calls for another.
        folds
            A count (10), a label for each row, a column's name, or a scikit-learn splitter.
        validation
            A fraction (0.25), a Boolean mask or its column's name, or a second data frame.
        final
            `"refit"` on all rows, the `"average"` of the fold fits, or the holdout's own fit,
            `"train"`.
        tie
            `"all"`, or lists of labels that share a lambda.
        pool
            True shrinks the free log lambdas towards their mean, as far as the data support.
            `"auto"` does so among the blocks of each `groups=` term.
        lambdas
            A mapping from label to fixed value.
        bounds
            A pair (lower, upper) for every free lambda, or a mapping from label to pair.
        starts
            Additional starting points: a number of random ones, or a list of lambdas.
        seed
            Seeds random folds, a random holdout and random starts.
        n_jobs
            How many cores to use. The default is as many as BLAS has.
        progress
            Whether to count the steps of tuning on standard error. The default does so at a
            terminal or in a notebook, once tuning has taken two seconds.

        Returns
        -------
        GAMResults
            The fit at the tuned lambdas.
        """
        tuning_criterion, final_kind = resolve_criterion(
            criterion, folds, validation, final, self.prepared.dataset.design
        )
        rng = np.random.default_rng(read_seed(seed))
        model, validation = self._prepare_for_splits(folds, validation)
        table, prepared = model.inputs.table, model.prepared
        design = prepared.dataset.design
        labels = design.lambda_labels
        lambda_map = parse_lambda_map(design.penalties, tie, lambdas, bounds)
        pools = parse_pool(pool, design.penalties, lambda_map)
        check_unpenalized_width(design, lambda_map.fixed_values > 0)
        check_random_effects(prepared.dataset, lambda_map)
        dataset, splits = prepared.dataset, None
        if not dataset.is_in_memory:
            dataset, splits = read_partitioned_splits(
                tuning_criterion, folds, validation, table, prepared, seed
            )
        elif tuning_criterion.split_argument == "folds":
            splits = read_folds(folds, table, prepared, rng)
        elif tuning_criterion.split_argument == "validation":
            splits = read_validation(validation, table, prepared, rng)

        with (
            configure_threads(dataset.matrix_order, read_job_count(n_jobs)) as workers,
            record_warnings(model.warnings) as messages,
            track_progress("Tuning", progress),
        ):
            engine = create_engine(
                dataset, splits, tuning_criterion, lambda_map.fixed_values > 0, workers
            )
            check_problem(engine.problem, design, final_kind)
            search_bounds = lambda_map.build_search_bounds(engine.data_bounds)
            points = parse_starts(starts, labels, lambda_map, search_bounds, rng)
            tuning = tune_lambdas(engine, design, lambda_map, search_bounds, points, pools)
            fit = engine.fit_final(tuning, final_kind)
            check_fit(tuning, fit)
        run = FitRun(
            model._data, tuning_criterion, engine, tuning, fit, seed, pool, points, tuple(messages)
        )
        return GAMResults(FitState(run), model)

    @validate_keywords
    def compare_tyings(
        self,
        tyings: Any = None,
        *,
        criterion: str = "auto",
        folds: Any = None,
        inner: Any = None,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> TyingComparison:
        """Compare ways of tying the lambdas by nested cross-validation, and recommend one.

        Parameters
        ----------
        tyings
            A list of values for `tie`, or a mapping from names to them. None is all free, and
            `"pooled"` is `pool=True`. The default is one lambda, 2, 4, ... blocks of neighbouring
            terms, all free, and pooled.
        criterion
            How lambda is tuned within each outer training set.
        folds
            The outer folds, in any form that `fit` takes.
        inner
            The count of inner folds, or the fraction held out, for `"cv"` or `"holdout"`.
        seed
            Seeds the outer and inner splits.
        n_jobs
            How many outer folds joblib runs at once.
        progress
            Whether to show a bar on standard error. The default does so at a terminal or in a
            notebook, after two seconds.

        Returns
        -------
        TyingComparison
            Each candidate's error, and the arguments of `fit` for the recommended one.
        """
        self.prepared.dataset.require_rows("compare_tyings()")
        model, _ = self._prepare_for_splits(folds, None)
        return compare_tyings(model._data, tyings, criterion, folds, inner, seed, n_jobs, progress)

    @property
    def _data(self) -> ModelData:
        return ModelData(self.inputs, self.prepared, self.warnings)

    def _prepare_for_splits(self, folds: Any, validation: Any) -> tuple[Self, Any]:
        """Return the model to fit, and `validation` with any frame converted to a row mask.

        The model is rebuilt if a validation frame adds rows, or if the formula's `.` included the
        column that `folds` or `validation` names.
        """
        inputs = self.inputs
        if is_frame(validation) and inputs.dask_frame is None:
            training_count = len(inputs.table)
            inputs = inputs.append_validation_rows(
                Table.from_data(convert_new_data(validation, inputs.array_columns), "validation"),
                self.prepared.column_names,
                self.prepared.preprocessor.state.column_kinds,
            )
            validation = np.arange(len(inputs.table)) >= training_count
        for name, column in (("folds", folds), ("validation", validation)):
            if isinstance(column, str) and column in self.prepared.column_names:
                inputs = inputs.with_argument_column(name, column)
        return self if inputs is self.inputs else self.from_inputs(
            inputs, self.warnings
        ), validation


gam = GAM.from_formula
