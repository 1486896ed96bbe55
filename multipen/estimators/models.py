"""scikit-learn estimators. Each converts X and y to a frame and a formula, and fits a `GAM`."""

# ruff: noqa: N803, N806

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logit, softmax

from multipen.arguments.keywords import check_flag
from multipen.arguments.method import resolve_criterion
from multipen.arrays import Floats
from multipen.data.table import Table
from multipen.errors import (
    ArgumentError,
    DataError,
    FormulaError,
    MultipenError,
    UnsupportedError,
    format_names,
)
from multipen.estimators.formulas import (
    add_response,
    build_default_terms,
    compute_classifier_bounds,
    find_undefined_names,
)
from multipen.families import as_family
from multipen.formula.model_inputs import ModelInputs
from multipen.formula.parsing.parser import parse_formula
from multipen.formula.scope import capture_scope
from multipen.model import GAM
from multipen.results import GAMResults

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError(
        "GAMRegressor and GAMClassifier need scikit-learn 1.10 or later. "
        "Install it with: pip install 'multipen[sklearn]'"
    ) from error

MAX_COPIED_CELLS = 50_000_000


@dataclass(eq=False, repr=False)
class _GAMEstimator(BaseEstimator):  # type: ignore[misc]
    """The parameters, validation and fitting shared by the regressor and the classifier."""

    formula: str | None = None
    _: KW_ONLY
    family: Any = "gaussian"
    select: bool = False
    knots: Any = None
    variables: Any = None
    criterion: str = "auto"
    folds: Any = None
    validation: Any = None
    final: str = "refit"
    tie: Any = None
    pool: bool | str = "auto"
    lambdas: Any = None
    bounds: Any = None
    starts: Any = None
    frequency_weights: bool = False
    seed: int = 0
    n_jobs: int | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "results_")

    def _validate_features(self, X: Any, reset: bool) -> pd.DataFrame:
        """Validate X as scikit-learn does, but preserve a frame's dtypes."""
        if not reset:
            check_is_fitted(self)
        min_rows = 2 if reset else 1
        if hasattr(X, "columns"):
            frame = Table.from_data(X, "X").frame
            validate_data(self, frame, reset=reset, skip_check_array=True)
            if len(frame) < min_rows or frame.empty:
                raise DataError(
                    f"X has {len(frame)} sample(s) of {frame.shape[1]} feature(s). "
                    f"Expected at least {min_rows} sample(s) and 1 feature."
                )
            _check_finite(frame)
        else:
            X = validate_data(self, X, reset=reset, dtype=np.float64, ensure_min_samples=min_rows)
            frame = pd.DataFrame(X, copy=False)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(frame.shape[1])])
        return frame.set_axis(list(names), axis=1)

    def _validate_fit_arguments(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[pd.DataFrame, Any, Floats | None]:
        """Validate the arguments of `fit`, whose rows are matched by position."""
        if y is None:
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        for name in ("select", "frequency_weights"):
            check_flag(name, getattr(self, name))
        if not isinstance(self.variables, Mapping | None):
            raise ArgumentError(
                "variables must be a mapping from names in formula to their values, "
                f"not {type(self.variables).__name__}."
            )
        frame = self._validate_features(X, reset=True)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_consistent_length(frame, y)
        return frame, y, _read_weights(sample_weight, len(frame), self.frequency_weights)

    def _fit_response(
        self, frame: pd.DataFrame, y: Floats, weights: Floats | None
    ) -> tuple[GAMResults, pd.Series]:
        """Fit one response. Return the results, and the lambdas in the units of `self.lambdas`."""
        counts = weights if self.frequency_weights else None
        formula, criterion = self.formula, self.criterion
        if formula is None:
            formula, is_wide = self._build_default_terms(frame, weights, counts)
            has_default_splits = (
                self.folds is None and self.validation is None and self.final == "refit"
            )
            if (
                is_wide
                and has_default_splits
                and criterion == "auto"
                and as_family(self.family).is_least_squares
            ):
                criterion = "gcv"  # REML may interpolate
        formula, data = add_response(formula, frame, y)
        model = self._build_model(formula, data, weights)
        copies_per_row = 1.0
        if counts is not None:
            design = model.prepared.dataset.design
            chosen, _ = resolve_criterion(
                criterion, self.folds, self.validation, self.final, design
            )
            options = (
                self.lambdas,
                self.bounds,
                self.starts,
                *(p.fixed_lambda for p in design.penalties),
            )
            if not model.family.has_scale and all(option is None for option in options):
                # The weighted likelihood equals that of the copies, but lambdas are per row.
                copies_per_row = float(counts[counts > 0].mean())
            elif not chosen.holds_out_rows:
                model = self._build_model(formula, _repeat_rows(data, counts), None)
            else:  # A row's copies are held out together.
                model = self._build_model(formula, data, _normalize_weights(counts))
        bounds = self.bounds
        if self.formula is None and is_classifier(self) and bounds is None and self.lambdas is None:
            bounds = compute_classifier_bounds(model)
        results = model.fit(
            criterion,
            folds=self.folds,
            validation=self.validation,
            final=self.final,
            tie=self.tie,
            pool=self.pool,
            lambdas=self.lambdas,
            bounds=bounds,
            starts=self.starts,
            seed=self.seed,
            n_jobs=self.n_jobs,
        )
        return results, results.lambdas / copies_per_row

    def _build_model(self, formula: str, data: pd.DataFrame, weights: Floats | None) -> GAM:
        """Resolve names in `variables` only: in a grid search, the caller is not user code."""
        parsed = parse_formula(formula)
        scope = capture_scope(parsed, set(data.columns), len(data), self.variables or {})
        inputs = ModelInputs.from_arguments(
            formula, data, weights, None, None, "raise", self.knots, scope, self.select
        )
        try:
            return GAM.from_inputs(inputs.with_family(self.family, None))
        except FormulaError as error:
            for name in find_undefined_names(parsed, {*data.columns, *scope}):
                if repr(name) in str(error):
                    raise FormulaError(
                        f"{error} An estimator does not read the caller's variables: to define "
                        f"{name!r}, pass variables={{{name!r}: ...}}."
                    ) from None
            raise

    def _build_default_terms(
        self, frame: pd.DataFrame, weights: Floats | None, counts: Floats | None
    ) -> tuple[str, bool]:
        """Build terms from the rows of positive weight, excluding fold and validation columns."""
        split_columns = [value for value in (self.folds, self.validation) if isinstance(value, str)]
        frame = frame.drop(columns=split_columns, errors="ignore")
        frame = frame if weights is None else frame[weights > 0]
        row_count = len(frame) if counts is None else int(counts.sum())
        return build_default_terms(
            frame, row_count, penalize_linear=is_classifier(self) and not self.select
        )


class GAMRegressor(RegressorMixin, _GAMEstimator):  # type: ignore[misc]
    """An additive model with a tuned lambda for each term, as a scikit-learn regressor.

    Parameters
    ----------
    formula
        As for `gam`, with or without a left side. An array's columns are `x0`, `x1`, ... The
        default has a smooth of each numeric column, if there are enough rows.
    family, select, knots
        As for `gam`.
    variables
        A mapping of the user-defined constants and functions that the formula refers to.
    criterion, folds, validation, final, tie, pool, lambdas, bounds, starts, seed, n_jobs
        As for `GAM.fit`.
    frequency_weights
        If false, `sample_weight` gives relative weights, and rescaling it changes nothing. If
        true, it must be integers, which count copies of each row.

    Attributes
    ----------
    results_
        The `GAMResults`.
    lambdas_
        A Series, by label.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(MultipenError):  # an invalid `family` is reported by `fit`
            tags.target_tags.positive_only = (
                not as_family(self.family).is_in_support(-np.ones(1)).all()
            )
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Tune the lambdas and fit the model.

        Parameters
        ----------
        X
            A numeric array, or a pandas or polars frame, with no missing or infinite value.
        y
            The response of each row.
        sample_weight
            A weight for each row, interpreted according to `frequency_weights`.

        Returns
        -------
        GAMRegressor
            This estimator.
        """
        frame, y, weights = self._validate_fit_arguments(X, y, sample_weight)
        self.results_, self.lambdas_ = self._fit_response(
            frame, Table(frame).read_numbers(y, "y"), weights
        )
        return self

    def predict(self, X: Any) -> Floats:
        """Predict the mean response.

        Parameters
        ----------
        X
            New rows, with the same columns in the same order as in `fit`.

        Returns
        -------
        numpy.ndarray
            A value for each row.
        """
        frame = self._validate_features(X, reset=False)
        return np.array(self.results_.predict(frame))


@dataclass(eq=False, repr=False, kw_only=True)
class GAMClassifier(ClassifierMixin, _GAMEstimator):  # type: ignore[misc]
    """A binomial additive model as a scikit-learn classifier.

    The parameters are those of `GAMRegressor`, but `family` must be binomial (the default) or
    quasibinomial, with any link. With more than two classes, each is fitted against the rest.

    Attributes
    ----------
    classes_
        The labels that have positive weight, sorted.
    results_
        The `GAMResults` for the second class or, with more than two, a list with one for each.
    lambdas_
        A Series by label or, with more than two classes, a frame with a column for each.
    """

    family: Any = "binomial"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Tune the lambdas and fit the model.

        Parameters
        ----------
        X
            A numeric array, or a pandas or polars frame, with no missing or infinite value.
        y
            The class of each row.
        sample_weight
            A weight for each row, interpreted according to `frequency_weights`.

        Returns
        -------
        GAMClassifier
            This estimator.
        """
        if not as_family(self.family).is_binomial:
            raise ArgumentError(
                f"For a classifier, family must be binomial or quasibinomial, not {self.family!r}."
            )
        frame, y, weights = self._validate_fit_arguments(X, y, sample_weight)
        check_classification_targets(y)
        classes = np.unique(y if weights is None else y[weights > 0])
        if len(classes) < 2:
            raise DataError(
                f"y has only one class, {classes[0]}, among the rows of positive weight."
            )
        positive_classes = classes[1:] if len(classes) == 2 else classes
        pairs = [
            self._fit_response(frame, 1.0 * (y == label), weights) for label in positive_classes
        ]
        fits, lambdas = map(list, zip(*pairs, strict=True))
        self.classes_ = classes
        self.results_: Any = fits
        self.lambdas_: Any = pd.concat(lambdas, axis=1, keys=list(positive_classes))
        if len(fits) == 1:
            self.results_, self.lambdas_ = pairs[0]
        return self

    def decision_function(self, X: Any) -> Floats:
        """Predict log odds, whatever the link.

        Parameters
        ----------
        X
            New rows, with the same columns in the same order as in `fit`.

        Returns
        -------
        numpy.ndarray
            The log odds of the second class or, with more than two, a column for each class.
        """
        frame = self._validate_features(X, reset=False)
        if len(self.classes_) == 2:
            return _predict_log_odds(self.results_, frame)
        return np.column_stack([_predict_log_odds(fit, frame) for fit in self.results_])

    def predict_proba(self, X: Any) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        X
            New rows, with the same columns in the same order as in `fit`.

        Returns
        -------
        numpy.ndarray
            A row that sums to 1 for each row of `X`, in the order of `classes_`.
        """
        log_odds = self.decision_function(X)
        if log_odds.ndim == 1:
            return np.column_stack([expit(-log_odds), expit(log_odds)])
        return np.asarray(softmax(log_expit(log_odds), axis=1))

    def predict(self, X: Any) -> Any:
        """Predict the most probable class.

        Parameters
        ----------
        X
            New rows, with the same columns in the same order as in `fit`.

        Returns
        -------
        numpy.ndarray
            One of `classes_` for each row.
        """
        scores = self.decision_function(X)
        if (
            undetermined := np.flatnonzero(np.isnan(scores).reshape(len(scores), -1).any(axis=1))
        ).size:
            raise DataError(
                f"The fitted model does not determine the class of {len(undetermined)} row(s) of "
                f"X, first at position {undetermined[0]}. Drop those rows, or simplify formula."
            )
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]


def _predict_log_odds(results: GAMResults, frame: pd.DataFrame) -> Floats:
    if results.family.link == "logit":
        return np.array(results.predict(frame, which="linear"))
    epsilon = np.finfo(float).eps
    return np.array(logit(results.predict(frame).clip(epsilon, 1 - epsilon)))


def _check_finite(frame: pd.DataFrame) -> None:
    floats = frame.loc[:, [dtype.kind == "f" for dtype in frame.dtypes]]
    is_infinite = np.isinf(floats.to_numpy(float, na_value=np.nan)).any(axis=0)
    if names := [*frame.columns[frame.isna().any().to_numpy()], *floats.columns[is_infinite]]:
        raise DataError(
            f"X has NaN or infinity in {format_names(names)}. Impute or drop those rows."
        )


def _read_weights(sample_weight: Any, row_count: int, are_frequencies: bool) -> Floats | None:
    """Validate `sample_weight`. Return frequencies unchanged, and relative weights at mean 1."""
    if sample_weight is None:
        return None
    values = np.full(row_count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights: Floats = check_array(values, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (row_count,):
        raise ArgumentError(
            f"sample_weight must have the shape {(row_count,)}, not {weights.shape}."
        )
    if (weights < 0).any() or not weights.any():
        raise DataError(
            "sample_weight must be non-negative with at least one non-zero weight, "
            f"but ranges from {weights.min():g} to {weights.max():g}."
        )
    if not are_frequencies:
        return _normalize_weights(weights)
    if (fractional := weights[weights != weights.round()]).size:
        raise DataError(
            "With frequency_weights=True, sample_weight must be integers, but has "
            f"{fractional[0]}. For relative weights, set frequency_weights=False."
        )
    return weights


def _normalize_weights(weights: Floats) -> Floats:
    """Scale the positive weights to a mean of 1. Equal weights become exactly 1."""
    relative = weights / weights.max()
    return np.asarray(relative / relative[relative > 0].mean())


def _repeat_rows(data: pd.DataFrame, counts: Floats) -> pd.DataFrame:
    """Repeat each row of `data` by its frequency weight."""
    if counts.sum() * data.shape[1] > max(MAX_COPIED_CELLS, data.size):
        raise UnsupportedError(
            f"sample_weight counts {counts.sum():,.0f} rows, which are too many to copy. "
            "If the weights are precisions or importances, set frequency_weights=False."
        )
    return data.iloc[np.repeat(np.arange(len(data)), counts.astype(int))]
