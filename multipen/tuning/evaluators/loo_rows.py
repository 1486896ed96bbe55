"""The weighted rows that leave-one-out reads: in dense blocks, or with indicator columns.

Two kinds of row need special treatment. A *singleton* alone determines an unpenalised coefficient,
as the only row of a factor level does, so its leverage is 1. An *extreme* row has a leverage near
1, because of one very large value in a numeric column.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from multipen.arrays import Bools, Floats, Ints
from multipen.design.blocks import split_into_blocks
from multipen.solvers.extreme_values import EXTREME_FRACTION
from multipen.solvers.line_scans import LineScans
from multipen.solvers.model_matrix import IndicatorModelMatrix, ModelMatrix
from multipen.solvers.problem import UNDETERMINED_TOLERANCE, LeastSquaresProblem
from multipen.solvers.solution import Solution

type LeverageDerivatives = tuple[Floats, Floats, Callable[[Floats], Floats]]
"""The leverages (n,), their Jacobian in log lambda (n, J), and a function from weights v to
Z'diag(v)Z, where Z is X H⁻¹ without the unpenalised columns."""


@dataclass(frozen=True)
class DenseBlock:
    """Some rows of √w [X y]."""

    x: Floats
    y: Floats
    multipliers: Floats | float = 1.0
    """The factor on each row's leave-one-out error."""

    def matvec(self, matrix: Floats) -> Floats:
        """Return X times a vector or a matrix."""
        return self.x @ matrix

    def rmatvec(self, vector: Floats) -> Floats:
        """Return X'v."""
        return vector @ self.x

    def differentiate_leverages(self, fits: Solution, null_dimension: int) -> LeverageDerivatives:
        """Return the leverages and their derivatives."""
        solved = self.x @ fits.inverse[0]
        z = solved[:, null_dimension:]

        def compute_gram(weights: Floats) -> Floats:
            scaled = z * np.sqrt(weights)[:, None]
            return np.asarray(scaled.T @ scaled)

        leverages = np.einsum("ij,ij->i", solved, self.x)
        return leverages, -(z * z) @ fits.penalties[0, :, null_dimension:].T, compute_gram

    def iter_scan_chunks(self, lines: LineScans) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield, by chunk of rows, the residuals and leverages at the origin, and `project`."""
        fits, x = lines.origin, self.x
        solved = fits.solve(x[None])[0]
        projected = lines.vectors[0].mT @ solved.T[lines.columns]
        yield self.y - x @ fits.coefficients[0], np.einsum("ij,ij->i", solved, x), projected


@dataclass(frozen=True)
class IndicatorBlock:
    """All the rows of a model matrix with indicator columns, with the methods of `DenseBlock`."""

    model_matrix: IndicatorModelMatrix
    root_weights: Floats
    """(n,): √w, or zero for a row that is excluded."""
    y: Floats
    multipliers: Floats | float = 1.0

    def matvec(self, matrix: Floats) -> Floats:
        """Return √w X times a vector or a matrix."""
        return (self.model_matrix.matvec(matrix).T * self.root_weights).T

    def rmatvec(self, vector: Floats) -> Floats:
        """Return (√w X)'v."""
        return self.model_matrix.rmatvec(vector * self.root_weights)

    def differentiate_leverages(self, fits: Solution, null_dimension: int) -> LeverageDerivatives:
        """Return the leverages and their derivatives."""
        indicators, weights = self.model_matrix.indicator_matrix, self.root_weights**2
        solved = self.model_matrix.transform @ fits.inverse[0, :, null_dimension:]
        jacobian = np.zeros((len(weights), fits.penalties.shape[1]))
        for j, penalty in enumerate(fits.penalties[0, :, null_dimension:]):
            scaled = solved[:, penalty > 0] * np.sqrt(penalty[penalty > 0])
            jacobian[:, j] = -weights * indicators.compute_quadratic_forms(scaled @ scaled.T)

        def compute_gram(factors: Floats) -> Floats:
            return np.asarray(solved.T @ indicators.compute_gram(weights * factors) @ solved)

        return weights * self.model_matrix.compute_leverages(fits), jacobian, compute_gram

    def iter_scan_chunks(self, lines: LineScans) -> Iterator[tuple[Floats, Floats, Floats]]:
        """As `DenseBlock.iter_scan_chunks`."""
        fits, shape = lines.origin, lines.columns.shape
        errors = self.y - self.matvec(fits.coefficients[0])
        leverages = self.root_weights**2 * self.model_matrix.compute_leverages(fits)
        directions = lines.vectors[0].mT @ fits.inverse[0, lines.columns]
        directions = self.model_matrix.transform @ directions.reshape(-1, directions.shape[2]).T
        for chunk in split_into_blocks(slice(0, len(errors)), max(directions.shape[1], 200)):
            indicators = self.model_matrix.indicator_matrix[chunk]  # type: ignore[index]
            projected = (indicators @ directions).T * self.root_weights[chunk]
            yield errors[chunk], leverages[chunk], projected.reshape(*shape, len(errors[chunk]))


def classify_rows(problem: LeastSquaresProblem, model_matrix: ModelMatrix) -> tuple[Bools, Ints]:
    """Return whether each row (n,) is a singleton, and the indices of the extreme rows."""
    complements = _compute_complements(problem, model_matrix)
    is_singleton, extreme, _ = _classify_chunk(problem, complements, 0)
    return is_singleton, extreme


def find_singleton_rows(problem: LeastSquaresProblem, model_matrix: ModelMatrix) -> Bools:
    """Return (n,): whether each row alone determines an unpenalised coefficient."""
    return classify_rows(problem, model_matrix)[0]


def read_blocks(
    problem: LeastSquaresProblem,
) -> Iterator[tuple[DenseBlock | IndicatorBlock, Floats]]:
    """Yield each block of ordinary rows, with [X y] at the singletons that were removed from it.

    An extreme row is replaced by its equivalent from `_find_extreme_rows`.
    """
    dataset, coordinates, null_dimension = (
        problem.dataset,
        problem.coordinates,
        problem.null_dimension,
    )
    if dataset.design.is_mostly_zeros and not problem.uses_kernels:
        model_matrix = IndicatorModelMatrix(dataset, coordinates)
        is_singleton, extreme, equivalents = _classify_chunk(
            problem, _compute_complements(problem, model_matrix), 0
        )
        root_weights = np.where(is_singleton, 0, np.sqrt(dataset.row_weights))
        root_weights[extreme] = 0
        singletons = coordinates.transform_rows(
            dataset.build_weighted_block(np.flatnonzero(is_singleton))
        )
        y = root_weights * dataset.compute_target(dataset.all_rows)
        yield IndicatorBlock(model_matrix, root_weights, y), singletons
        if len(extreme):
            yield equivalents, singletons[:0]
        return
    start = 0
    for chunk in split_into_blocks(dataset.all_rows, 4 * dataset.design.width):
        block = coordinates.transform_rows(dataset.build_weighted_block(chunk))
        complements = 1 - ((block[:, :null_dimension] @ problem.unpenalized_inverse_root) ** 2).sum(
            axis=1
        )
        is_singleton, extreme, equivalents = _classify_chunk(problem, complements, start)
        excluded = np.union1d(np.flatnonzero(is_singleton), extreme)
        ordinary = np.delete(block, excluded, axis=0) if len(excluded) else block
        yield DenseBlock(ordinary[:, :-1], ordinary[:, -1]), block[is_singleton]
        if len(extreme):
            yield equivalents, block[:0]
        start += len(block)


def _classify_chunk(
    problem: LeastSquaresProblem, complements: Floats, start: int
) -> tuple[Bools, Ints, DenseBlock]:
    """Classify consecutive rows from index `start`, given 1 minus their unpenalised leverages.

    Returns the singleton mask, the extreme rows' indices within the chunk, and their equivalents.
    """
    candidates = start + np.flatnonzero(complements < EXTREME_FRACTION)
    extreme, equivalents = _find_extreme_rows(problem, candidates)
    is_singleton = complements < UNDETERMINED_TOLERANCE
    is_singleton[extreme - start] = False
    return is_singleton, extreme - start, equivalents


def _find_extreme_rows(problem: LeastSquaresProblem, candidates: Ints) -> tuple[Ints, DenseBlock]:
    """Return the `candidates` whose leverage is near 1 but not 1, and equivalent ordinary rows.

    For such a row i, both e_i and 1 - h_i cancel. Let the unpenalised columns' best fit to its
    indicator be 1 at i and t elsewhere. The residuals are orthogonal to that fit, so e_i = -t'e
    and 1 - h_i = t'(I - H)t. The row t'[X y] / ‖t‖ thus has the same error, times -‖t‖.
    """
    dataset, coordinates, null_dimension = (
        problem.dataset,
        problem.coordinates,
        problem.null_dimension,
    )
    width = problem.root.shape[1]
    if len(candidates):  # an extreme value is a large fraction of a numeric column's norm
        columns = np.isin(coordinates.unpenalized, dataset.design.unpenalized_numeric_columns)
        values = dataset.build_weighted_block(candidates)[:, coordinates.unpenalized[columns]]
        norms = np.linalg.norm(coordinates.unwhitening[:, columns], axis=0)
        candidates = candidates[(np.abs(values) > 0.1 * norms).any(axis=1)]
    if not len(candidates):
        return candidates, DenseBlock(np.zeros((0, width - 1)), np.zeros(0))

    inverse = problem.unpenalized_inverse_root @ problem.unpenalized_inverse_root.T
    rows = coordinates.transform_rows(dataset.build_weighted_block(candidates))[:, :null_dimension]
    directions, products = rows @ inverse, np.zeros((len(candidates), width))
    for _ in range(2):  # the second pass is iterative refinement
        directions -= products[:, :null_dimension] @ inverse
        directions /= (directions * rows).sum(axis=1, keepdims=True)
        products, squares, start = np.zeros_like(products), np.zeros(len(candidates)), 0
        for chunk in split_into_blocks(dataset.all_rows, 4 * dataset.design.width):
            block = coordinates.transform_rows(dataset.build_weighted_block(chunk))
            fitted = directions @ block[:, :null_dimension].T
            fitted[candidates[:, None] == start + np.arange(len(block))] = 0
            products += fitted @ block
            squares += (fitted**2).sum(axis=1)
            start += len(block)
    norms = np.sqrt(squares)
    is_extreme = norms > coordinates.compute_rounding_error(directions.T, dataset.row_count)
    equivalents = products[is_extreme] / norms[is_extreme, None]
    return candidates[is_extreme], DenseBlock(
        equivalents[:, :-1], equivalents[:, -1], -1 / norms[is_extreme]
    )


def _compute_complements(problem: LeastSquaresProblem, model_matrix: ModelMatrix) -> Floats:
    """Return (n,): 1 minus each row's leverage in the unpenalised columns."""
    return 1 - problem.dataset.row_weights * model_matrix.compute_unpenalized_leverages(
        problem.unpenalized_inverse_root
    )
