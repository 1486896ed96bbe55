"""Reduce a dataset to a penalized least-squares problem, for all rows and for each fold.

`build_problem` reads the rows into roots of their Gram matrices, before tuning starts. The
resulting `LeastSquaresProblem` chooses the fastest form of `Equations` for the model, which the
criteria then solve at each trial value of the lambdas.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from multipen.arrays import Bools, Floats
from multipen.design.dataset import Dataset
from multipen.linalg import compute_r_factor, invert_upper_triangular, stack_padded
from multipen.penalties import ConvexPenalty
from multipen.solvers.bordered import MIN_ELIMINATED_COLUMNS, BorderedEquations
from multipen.solvers.compression import compress_rows, make_row_selector, select_all_rows
from multipen.solvers.convex import ConvexEquations
from multipen.solvers.coordinates import Coordinates, choose_coordinates, compute_robust_root
from multipen.solvers.eliminated import EliminatedEquations
from multipen.solvers.extreme_values import has_extreme_values
from multipen.solvers.kernel import KernelEquations, should_use_kernels
from multipen.solvers.quadratic import NormalEquations
from multipen.solvers.solution import Equations
from multipen.solvers.splits import Splits

UNDETERMINED_TOLERANCE = 1e-10
"""A direction is undetermined in a training set that has less than this fraction of its sum of
squares, after the axes are divided by `Coordinates.axis_scales`."""


@dataclass(frozen=True)
class FoldData:
    """The training equations and held-out roots of K folds."""

    training_equations: Equations
    held_out_roots: Floats
    """(K, r, q + 1): a root of each held-out set, padded with zero rows."""
    held_out_count: int
    """The number of held-out rows, summed over the folds."""
    undetermined_df: Floats
    """(K, u): the degrees of freedom of each unpenalized column that are undetermined."""


@dataclass(frozen=True)
class LeastSquaresProblem:
    """A penalized least-squares problem in solver coordinates."""

    dataset: Dataset
    splits: Splits | None
    coordinates: Coordinates
    penalties: Floats
    """(J, q): the diagonals of the penalty matrices S_j."""
    root: Floats
    """(r, q + 1): an upper-triangular root of [X y] over all rows."""
    split_roots: list[Floats]
    """Roots of the held-out sets, then of the remaining rows or of the explicit training sets."""
    convex_penalties: dict[int, ConvexPenalty]
    """The non-quadratic penalties, by lambda index."""

    @property
    def row_count(self) -> int:
        """The number of rows, n."""
        return self.dataset.row_count

    @property
    def null_dimension(self) -> int:
        """The number of unpenalized coefficients, u."""
        return len(self.coordinates.unpenalized)

    @cached_property
    def unpenalized_inverse_root(self) -> Floats:
        """(u, u): L such that L L' is the inverse Gram matrix of the unpenalized columns.

        It is the identity unless the coordinates were chosen under different weights.
        """
        return invert_upper_triangular(self.root[: self.null_dimension, : self.null_dimension])

    @cached_property
    def robust_root(self) -> Floats:
        """(u, u): a root of the unpenalized columns, without the contribution of extreme values."""
        return compute_robust_root(self.dataset, self.coordinates)

    @property
    def constant_coefficients(self) -> Floats:
        """(q,): coefficients whose linear predictor is 1, or zeros if the model has no constant."""
        coordinates, coefficients = self.coordinates, np.zeros(self.penalties.shape[1])
        unpenalized = self.dataset.design.constant_coefficients[coordinates.unpenalized]
        coefficients[: len(unpenalized)] = np.linalg.solve(coordinates.whitening, unpenalized)
        return coefficients

    @property
    def null_deviance(self) -> float:
        """The limit of the deviance as every lambda goes to infinity."""
        return float((self.root[self.null_dimension :, -1] ** 2).sum())

    @cached_property
    def rounding_deviance(self) -> float:
        """The deviance that rounding error in the response alone could produce."""
        dataset, sum_of_squares = self.dataset, float((self.root[:, -1] ** 2).sum())
        sum_of_squares += (
            dataset.response_center and dataset.total_weight * dataset.response_center**2
        )
        return max(1e-30 * sum_of_squares, 1e-200)

    @property
    def is_exact_fit(self) -> bool:
        """Whether the unpenalized terms fit y exactly, so that every lambda gives the same fit."""
        is_zero_optimal = all(
            penalty.is_minimal_at_zero for penalty in self.convex_penalties.values()
        )
        return is_zero_optimal and self.null_deviance <= 1e3 * self.rounding_deviance

    @property
    def can_interpolate(self) -> bool:
        """Whether there are at least as many coefficients as rows, before column reduction."""
        removed_count = sum(group.size - len(group.columns) for group in self.dataset.design.groups)
        return bool(self.penalties.shape[1] + removed_count >= self.row_count)

    @property
    def uses_kernels(self) -> bool:
        """Whether the equations are `KernelEquations`."""
        lambda_count, width = self.penalties.shape
        if self.convex_penalties or not should_use_kernels(
            self.row_count, width, lambda_count, self.null_dimension
        ):
            return False
        return not any(term.has_overlapping_penalties for term in self.dataset.design.terms)

    @cached_property
    def equations(self) -> Equations:
        """The equations of all rows."""
        return self.build_equations(self.row_count)

    @cached_property
    def weighted_rows(self) -> Floats:
        """(n, q + 1): the uncompressed rows of √w [X y], which the kernel form needs."""
        return self.coordinates.transform_rows(
            self.dataset.build_weighted_block(self.dataset.all_rows)
        )

    def build_equations(self, row_count: int) -> Equations:
        """Return the equations of all rows, with the penalty multiplied by `row_count`."""
        if self.uses_kernels:  # leave-one-out needs the uncompressed rows
            row_counts = np.array([row_count], float)
            return KernelEquations.from_roots(
                [self.weighted_rows], self.null_dimension, row_counts, self.penalties
            )
        return self._build_from_grams((self.root.T @ self.root)[None], np.array([row_count], float))

    def drop_splits(self) -> Self:
        """Return a copy of the problem that has no folds."""
        return replace(self, splits=None, split_roots=[])

    def get_training_root(self, fold: int) -> Floats:
        """Return a root of the training rows of `fold`."""
        assert self.splits
        return _get_training_root(self.split_roots, self.splits, fold)

    @cached_property
    def folds(self) -> FoldData | None:
        """The training equations and held-out roots, or None if there are no splits."""
        if self.splits is None:
            return None
        sizes, u = self.splits.held_out_sizes, self.null_dimension
        held_out, explicit_training = (
            stack_padded(self.split_roots[: len(sizes)]),
            self.splits.training,
        )
        row_counts = np.array(self.splits.get_training_sizes(self.row_count), float)
        training: Equations
        if self.uses_kernels:
            roots = [self.get_training_root(fold) for fold in range(len(sizes))]
            constraints, undetermined_df = self.build_constraints(
                np.stack([r[:, :u].T @ r[:, :u] for r in roots])
            )
            for fold, rows in constraints.items():
                roots[fold] = np.concatenate([roots[fold], rows])
            training = KernelEquations.from_roots(roots, u, row_counts, self.penalties)
        else:
            padded_roots = (
                stack_padded(self.split_roots[len(sizes) :]) if explicit_training else held_out
            )
            grams = padded_roots.mT @ padded_roots
            if not explicit_training:
                remainder = np.concatenate([self.root[:0], *self.split_roots[len(sizes) :]])
                grams = _sum_complements(grams, remainder.T @ remainder)
            constraints, undetermined_df = self.build_constraints(grams[:, :u, :u])
            for fold, rows in constraints.items():
                grams[fold] += rows.T @ rows
            training = self._build_from_grams(grams, row_counts)
        return FoldData(training, held_out, sum(sizes), undetermined_df)

    def find_removable_groups(self) -> dict[int, int]:
        """Map the index of each group that tends to zero as its lambda grows to that lambda's."""
        design = self.dataset.design
        index_by_label = {label: j for j, label in enumerate(design.lambda_labels)}
        lambda_indices = (index_by_label[group.label] for group in design.groups)
        penalized_counts = np.count_nonzero(self.penalties, axis=1)
        return {
            group_index: j
            for group_index, j in enumerate(lambda_indices)
            if penalized_counts[j] == len(design.penalty_columns[j])
            and j not in self.convex_penalties
        }

    @property
    def has_undetermined(self) -> bool:
        """Whether a training set leaves a coefficient undetermined, as when it lacks a level."""
        return self.folds is not None and bool(self.folds.undetermined_df.any())

    def _build_from_grams(self, grams: Floats, row_counts: Floats) -> Equations:
        """Return the equations for K Gram matrices of [X y]."""
        gram, rhs = grams[:, :-1, :-1].copy(), grams[:, :-1, -1].copy()
        return self.choose_equations(NormalEquations(gram, rhs, row_counts, self.penalties))

    def choose_equations(self, equations: NormalEquations) -> Equations:
        """Wrap `equations` in the solver that suits the model.

        User-defined penalties need `ConvexEquations`. Otherwise the widest random effect, or else
        the unpenalized columns, are eliminated if there are enough columns to save time.
        """
        if self.convex_penalties:
            return ConvexEquations(equations, self.convex_penalties)
        design, u = self.dataset.design, self.null_dimension
        term_indices = design.term_indices[self.coordinates.penalized]
        widths = np.bincount(term_indices, minlength=len(design.terms))
        widths[[not term.is_random for term in design.terms]] = 0
        if widths.max(initial=0) < max(MIN_ELIMINATED_COLUMNS, u):
            should_eliminate = (
                u >= MIN_ELIMINATED_COLUMNS and len(term_indices) and design.is_mostly_zeros
            )
            return EliminatedEquations(equations, u) if should_eliminate else equations
        return BorderedEquations.from_normal_equations(
            equations, u + np.flatnonzero(term_indices == widths.argmax())
        )

    def build_constraints(self, unpenalized_grams: Floats) -> tuple[dict[int, Floats], Floats]:
        """Return identifiability constraints by fold, and the degrees of freedom (K, u) they fix.

        The constraints are pseudo-rows of [X y] that make a fit unique without changing its fitted
        values. Only folds that are singular in `unpenalized_grams` (K, u, u) have any.
        """
        coordinates, constraints = self.coordinates, {}
        undetermined_df, u = np.zeros(unpenalized_grams.shape[:2]), unpenalized_grams.shape[1]
        for fold, basis, scales in _iter_null_spaces(unpenalized_grams, coordinates.axis_scales):
            effects = coordinates.compute_mean_effect_constraint(basis) / scales[:, None]
            constraint = np.linalg.qr(effects)[0].T * scales
            constraints[fold] = np.pad(constraint, [(0, 0), (0, self.root.shape[1] - u)])
            projection = basis @ np.linalg.solve(constraint @ basis, constraint)
            undetermined_df[fold] = (
                coordinates.whitening @ projection @ coordinates.unwhitening
            ).diagonal()
        return constraints, undetermined_df


def _iter_null_spaces(grams: Floats, axis_scales: Floats) -> Iterator[tuple[int, Floats, Floats]]:
    """Yield the index, null space and axis scales of each singular matrix in `grams` (K, u, u)."""
    scales = np.sqrt(grams.diagonal(axis1=1, axis2=2)).clip(axis_scales, 1)
    shifted = grams / scales[:, None] / scales[..., None] - UNDETERMINED_TOLERANCE * np.eye(
        len(axis_scales)
    )
    for index, (gram, scale) in enumerate(zip(shifted, scales, strict=True)):
        if len(gram) and lapack.dpotrf(gram)[1]:
            values, vectors = np.linalg.eigh(gram)
            yield index, vectors[:, : max(int((values < 0).sum()), 1)] / scale[:, None], scale


def _sum_complements(grams: Floats, remainder: Floats) -> Floats:
    """Return, for each of K `grams`, the sum of the other K - 1 and `remainder`.

    This uses prefix and suffix sums. Subtracting from the total would cause catastrophic
    cancellation for a fold that has an extreme value.
    """
    sums, suffix = np.empty_like(grams), np.zeros_like(remainder)
    sums[0] = remainder
    for index in range(1, len(grams)):
        np.add(sums[index - 1], grams[index - 1], out=sums[index])
    for index in range(len(grams) - 1, 0, -1):
        suffix += grams[index]
        sums[index - 1] += suffix
    return sums


def _get_training_root(split_roots: list[Floats], splits: Splits, fold: int) -> Floats:
    if splits.training is not None:
        return split_roots[len(splits.held_out) + fold]
    return np.concatenate(split_roots[:fold] + split_roots[fold + 1 :])


def _adapt_to_splits(
    coordinates: Coordinates,
    dataset: Dataset,
    splits: Splits,
    split_roots: list[Floats],
    full_root: Floats,
) -> Coordinates:
    """Set `axis_scales` and `training_null_space`, from roots in design coordinates."""
    design, fold_count, are_held_out = (
        dataset.design,
        len(splits.held_out_sizes),
        splits.training is None,
    )
    roots = split_roots[:fold_count] if are_held_out else split_roots[fold_count:]
    if has_extreme_values(design, full_root, roots, are_held_out):
        coordinates = coordinates.align_axes(
            (_get_training_root(split_roots, splits, fold) for fold in range(fold_count)),
            dataset.row_count,
        )
    if fold_count > 1:
        return coordinates
    root = (
        _get_training_root(split_roots, splits, 0)[:, coordinates.unpenalized]
        @ coordinates.whitening
    )
    for _, basis, _ in _iter_null_spaces((root.T @ root)[None], coordinates.axis_scales):
        null_space = np.zeros((design.width, basis.shape[1]))
        null_space[coordinates.unpenalized] = coordinates.whitening @ basis
        return replace(coordinates, training_null_space=null_space)
    return coordinates


def build_problem(
    dataset: Dataset,
    splits: Splits | None,
    is_active: Bools,
    worker_count: int,
    coordinates: Coordinates | None = None,
) -> LeastSquaresProblem:
    """Read the rows of `dataset` into a problem, choosing `coordinates` if none are given.

    `is_active` (J,) is false for a penalty whose lambda is fixed at zero.
    """
    roots, full_root = _read_roots(dataset, splits, worker_count, bool(is_active.all()))
    diagonals = dataset.design.penalty_diagonals * is_active[:, None]
    if coordinates is None:
        coordinates = choose_coordinates(dataset.design, full_root, diagonals.sum(axis=0) > 0)
        if splits:
            coordinates = _adapt_to_splits(coordinates, dataset, splits, roots, full_root)
    penalties, root = (
        coordinates.transform_penalties(diagonals),
        compute_r_factor(coordinates.transform_rows(full_root)),
    )
    indexed = enumerate(dataset.design.penalties)
    convex = {
        j: penalty for j, penalty in indexed if isinstance(penalty, ConvexPenalty) and is_active[j]
    }
    return LeastSquaresProblem(
        dataset,
        splits,
        coordinates,
        penalties,
        root,
        [*map(coordinates.transform_rows, roots)],
        convex,
    )


def _read_roots(
    dataset: Dataset, splits: Splits | None, worker_count: int, all_active: bool
) -> tuple[list[Floats], Floats]:
    """Return a problem's `split_roots` and a root of all rows, in design coordinates."""
    if splits and splits.training is None:
        return compress_rows(dataset, splits.get_row_sets, worker_count, all_active)
    row_sets = splits.get_row_sets(dataset) if splits else []
    full_root, *split_roots = (
        compress_rows(dataset, selector, worker_count, all_active)[1]
        for selector in (select_all_rows, *map(make_row_selector, row_sets))
    )
    return split_roots, full_root
