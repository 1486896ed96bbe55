"""The leave-one-out loss of `LeastSquaresEvaluator`: Σ (e_i / (1 - h_i))², equal to n refits.

e is the weighted residual and h the leverage of one fit whose penalty is multiplied by n - 1.
Under least squares, it is the only criterion that reads the rows at every step.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.kernel import KernelSolution
from multipen.solvers.line_scans import LineScans
from multipen.solvers.model_matrix import ModelMatrix
from multipen.solvers.problem import LeastSquaresProblem
from multipen.solvers.solution import Solution
from multipen.tuning.evaluators.deviance import compute_scan_deviance, differentiate_deviance
from multipen.tuning.evaluators.loo_kernel import compute_kernel_loss
from multipen.tuning.evaluators.loo_rows import (
    DenseBlock,
    IndicatorBlock,
    find_singleton_rows,
    read_blocks,
)

MAX_CACHED_CELLS = 8_000_000
"""A model matrix up to this size is cached between steps. A larger one is rebuilt in blocks."""


class LeaveOneOutDeviance:
    """The summed loss of predicting each row from all the others, under least squares."""

    def __init__(self, problem: LeastSquaresProblem) -> None:
        self._problem = problem
        design = problem.dataset.design
        should_cache = (
            problem.row_count * design.width <= MAX_CACHED_CELLS or design.is_mostly_zeros
        )
        blocks, singletons = [], []
        for block, singleton_rows in read_blocks(problem):
            blocks += [block] if should_cache else []
            singletons.append(singleton_rows)
        self._cached_blocks = blocks
        self._singleton_rows = self._build_equivalent_rows(np.concatenate(singletons))[None]

    def compute_derivatives(self, fits: Solution) -> Derivatives:
        """Return the loss, with its derivatives in log lambda."""
        loss = (
            compute_kernel_loss(fits, ~self._is_singleton)
            if isinstance(fits, KernelSolution)
            else self._compute_ordinary_loss(fits)
        )
        return loss + differentiate_deviance(self._singleton_rows, fits)

    def compute_scan(self, lines: LineScans) -> Floats:
        """Return the loss at each point of each line scan, (L, T)."""
        total = compute_scan_deviance(self._singleton_rows, lines)
        steps = lines.displacements[0]
        chunks = (
            (block, chunk)
            for block in self._get_blocks()
            for chunk in block.iter_scan_chunks(lines)
        )
        for block, (errors, leverages, projections) in chunks:
            for line, projected in enumerate(projections):
                complements = (1 - leverages + lines.shrinkage[0, line] @ projected**2).clip(1e-30)
                ratios = (errors + steps[line] @ projected) / complements
                ratios *= block.multipliers
                total[line] += np.einsum("ti,ti->t", ratios, ratios)
        return total

    def _compute_ordinary_loss(self, fits: Solution) -> Derivatives:
        """Sum over the rows that are not singletons, in O(n q²) for all derivatives together."""
        null_dimension, jacobian = self._problem.null_dimension, fits.jacobian[0]
        penalties = fits.penalties[0, :, null_dimension:]
        inverse = fits.inverse[0, null_dimension:, null_dimension:]
        lambda_count, column_count = jacobian.shape
        loss, hessian = 0.0, np.zeros((lambda_count, lambda_count))
        theta_gradient, gram = np.zeros(column_count), np.zeros(inverse.shape)
        leverage_gradient = np.zeros(lambda_count)
        for block in self._get_blocks():
            leverages, leverage_jacobian, compute_gram = block.differentiate_leverages(
                fits, null_dimension
            )
            complements = 1 - leverages
            if complements.min(initial=1) <= 0:
                return Derivatives(np.inf, leverage_gradient, hessian)
            factors = block.multipliers / complements
            errors = (block.y - block.matvec(fits.coefficients[0])) * factors
            leverage_term = leverage_jacobian * (errors / complements)[:, None]
            error_jacobian = leverage_term - block.matvec(jacobian.T) * factors[:, None]
            cross = 2 * error_jacobian.T @ leverage_term
            loss += float(errors @ errors)
            hessian += 2 * error_jacobian.T @ error_jacobian + cross + cross.T
            theta_gradient -= 2 * block.rmatvec(errors * factors)
            leverage_gradient += 2 * errors @ leverage_term
            gram += compute_gram(errors**2 / complements)
        fit_gradient, fit_hessian = fits.differentiate_linear_form(theta_gradient[None])
        hessian += (
            fit_hessian
            + np.diag(leverage_gradient)
            + 4 * penalties @ (inverse * gram) @ penalties.T
        )
        return Derivatives(loss, fit_gradient + leverage_gradient, hessian)

    @cached_property
    def _is_singleton(self) -> Bools:
        problem = self._problem
        return find_singleton_rows(
            problem, ModelMatrix.from_dataset(problem.dataset, problem.coordinates)
        )

    def _get_blocks(self) -> Iterable[DenseBlock | IndicatorBlock]:
        return self._cached_blocks or (block for block, _ in read_blocks(self._problem))

    def _build_equivalent_rows(self, singletons: Floats) -> Floats:
        """Return rows whose residuals are the leave-one-out errors of `singletons`.

        A singleton has leverage 1, so the formula gives 0 / 0. Omitting it changes the fit only
        along the direction that it alone determines, which is constrained as in K-fold.
        """
        null_dimension, root = self._problem.null_dimension, self._problem.unpenalized_inverse_root
        directions = singletons[:, :null_dimension] @ root @ root.T
        constraints = self._problem.coordinates.compute_mean_effect_constraint(directions.T).T
        rows = np.zeros_like(singletons)
        rows[:, :null_dimension] = constraints / (constraints * directions).sum(
            axis=1, keepdims=True
        )
        return rows
