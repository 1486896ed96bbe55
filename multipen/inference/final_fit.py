"""The base class of the final model at the tuned lambdas, which `postfit` queries.

The model is a refit to all rows, the average of the fold fits, or the fit to the training rows of a
holdout split. "Training rows" are all rows in the first two cases.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from multipen.arrays import Bools, Floats, Ints
from multipen.design.column_reduction import ColumnReduction
from multipen.design.constant_columns import compute_response_variance
from multipen.design.dataset import Dataset
from multipen.families import Family
from multipen.inference.covariance import Covariance
from multipen.inference.estimability import normalize_null_space
from multipen.inference.null_model import has_constant_in_span
from multipen.solvers.problem import LeastSquaresProblem

FinalMode = Literal["refit", "average", "train"]


@dataclass(frozen=True)
class FinalFit(ABC):
    """A fitted model. Public arrays are over the p shifted columns of the user's design."""

    column_reduction: ColumnReduction
    problem: LeastSquaresProblem
    """The unpenalized and quadratic terms, as they were fitted."""
    final: FinalMode

    @cached_property
    def coefficients(self) -> Floats:
        """(p,): the estimates, with the response center added back."""
        full_dataset = self.column_reduction.full_dataset
        return (
            self.column_reduction.expand(self._coefficients)
            + full_dataset.response_center * full_dataset.design.constant_coefficients
        )

    @cached_property
    def edf(self) -> Floats:
        """(p,): the diagonal of the matrix that maps true coefficients to expected estimates.

        In a group whose columns were reduced, only the sum is meaningful.
        """
        edf = np.zeros(self.column_reduction.full_dataset.design.width)
        edf[self.column_reduction.source_columns] = self._edf
        return edf

    @property
    def aliased(self) -> Ints:
        """The indices of linearly dependent columns, whose coefficients are zero."""
        return self._problem_columns[self.problem.coordinates.aliased]

    @property
    def family(self) -> Family:
        """The family, with its free parameter (if any) at the estimate."""
        return self.column_reduction.full_dataset.family

    @cached_property
    def training_indices(self) -> Ints:
        """The indices of the training rows."""
        splits, row_count = self.problem.splits, self.problem.row_count
        return (
            splits.get_training_indices(0, row_count)
            if splits and self.final == "train"
            else np.arange(row_count)
        )

    @property
    def row_count(self) -> int:
        """The number of training rows."""
        splits, row_count = self.problem.splits, self.problem.row_count
        return (
            splits.get_training_sizes(row_count)[0]
            if splits and self.final == "train"
            else row_count
        )

    @cached_property
    def dataset(self) -> Dataset:
        """The training rows, with the reduced design."""
        splits, dataset = self.problem.splits, self.column_reduction.dataset
        if not (splits and self.final == "train"):
            return dataset
        return dataset.map_partitions(
            lambda partition: partition.select_rows(
                splits.select_partition(partition).get_training_indices(0, partition.row_count)
            ),
            self.row_count,
        )

    @cached_property
    def training_root(self) -> Floats:
        """A root of [X y] over the training rows, in the coordinates of `problem`."""
        return self.problem.get_training_root(0) if self.final == "train" else self.problem.root

    @cached_property
    def null_space(self) -> Floats:
        """(p, r): the directions that the training rows do not determine. See `estimability`."""
        coordinates = self.problem.coordinates
        return np.hstack(
            [self._normalize_directions(coordinates.null_space), self._training_null_space]
        )

    @property
    def is_undetermined(self) -> Bools:
        """(p,): the coefficients, in the data's units, that only validation rows determine."""
        design, null_space = self.column_reduction.full_dataset.design, self._training_null_space
        magnitudes = np.abs(null_space) + np.outer(
            np.abs(design.constant_coefficients), np.abs(design.shift) @ np.abs(null_space)
        )
        return np.asarray(
            (np.abs(design.to_data_coefficients(null_space)) > 1e-6 * magnitudes).any(axis=1)
        )

    @cached_property
    def spans_constant(self) -> bool:
        """Whether some combination of the model's columns is constant and not zero."""
        return has_constant_in_span(self.dataset)

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the best constant, or of zero if the columns do not span a constant."""
        constant, y = self.problem.constant_coefficients, self.training_root[:, -1]
        if not constant.any() and self.spans_constant:
            return self.dataset.total_weight * compute_response_variance(self.dataset)
        ones = self.training_root[:, :-1] @ constant
        residuals = y - ones * (ones @ y / (ones @ ones)) if constant.any() else y
        return float(residuals @ residuals)

    @property
    def df_resid(self) -> float:
        """The number of training rows minus the total edf."""
        return self.row_count - float(self.edf.sum())

    @property
    def interpolates(self) -> bool:
        """Whether no residual degrees of freedom remain to estimate the scale."""
        return self.df_resid < 0.5

    @property
    def scale(self) -> float:
        """The estimate of the noise variance at unit weight."""
        return np.nan if self.interpolates else self.deviance / self.df_resid

    @property
    def log_likelihood(self) -> float:
        """The log likelihood of the training rows, at the scale that maximizes it."""
        if self.interpolates:
            return np.nan
        with np.errstate(divide="ignore"):
            log_variance = np.log(2 * np.pi * self.deviance / self.row_count)
        return float(self.dataset.total_log_weight - self.row_count * (log_variance + 1)) / 2

    @property
    def converged(self) -> bool:
        """Whether the solver met its tolerance."""
        return True

    @property
    def is_withheld(self) -> Bools:
        """(p,): the coefficients that get no standard error."""
        return np.zeros(self.column_reduction.full_dataset.design.width, dtype=bool)

    @property
    @abstractmethod
    def deviance(self) -> float:
        """The deviance of the training rows: for least squares, the weighted sum of squares."""

    @cached_property
    def covariance(self) -> Covariance:
        """The posterior mean of (θ - estimate)(θ - estimate)'.

        For a single fit this is scale · H⁻¹, mgcv's `Vp`. An average of fold fits differs from the
        posterior mean, so the outer product of that displacement is added.
        """
        posterior = self.inverse_hessian.map_roots(lambda root: root * self.scale**0.5)
        displacement = self.column_reduction.expand(self._coefficients - self._mode)
        return Covariance(
            (*posterior.added_roots, displacement[:, None]), posterior.subtracted_roots
        )

    @property
    @abstractmethod
    def inverse_hessian(self) -> Covariance:
        """H⁻¹ of the single fit to all training rows."""

    @property
    @abstractmethod
    def _mode(self) -> Floats:
        """The coefficients of the single fit to all training rows, laid out as `_coefficients`."""

    @property
    @abstractmethod
    def _coefficients(self) -> Floats:
        """The model's coefficients in the reduced design, for the centered response."""

    @property
    @abstractmethod
    def _edf(self) -> Floats:
        """The edf of each column of the reduced design."""

    @property
    def _problem_columns(self) -> Ints:
        """The index in the full design of each column of `problem`."""
        return self.column_reduction.source_columns[~self.column_reduction.dataset.design.is_sparse]

    @cached_property
    def _training_null_space(self) -> Floats:
        directions = self.problem.coordinates.training_null_space
        return self._normalize_directions(
            directions if self.final == "train" else directions[:, :0]
        )

    def _normalize_directions(self, directions: Floats) -> Floats:
        """Scale null directions of `problem`, and map them to the user's columns."""
        if not directions.size:
            return np.zeros((self.column_reduction.full_dataset.design.width, 0))
        null_space = normalize_null_space(directions, self.problem, self.dataset)
        return np.column_stack([self.column_reduction.expand(column) for column in null_space.T])

    def _map_edf_to_columns(self, solver_edf: Floats) -> Floats:
        """Map the mean edf of the fits from solver coordinates to the columns of `problem`."""
        coordinates = self.problem.coordinates
        edf = np.zeros(self.problem.dataset.design.width)
        edf[coordinates.unpenalized] = 1
        edf[coordinates.penalized] = solver_edf[self.problem.null_dimension :]
        if self.final != "refit" and self.problem.folds:
            edf[coordinates.unpenalized] -= self.problem.folds.undetermined_df.mean(axis=0)
        return edf
