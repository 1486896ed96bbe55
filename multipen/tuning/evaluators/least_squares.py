"""The statistics of penalised least-squares fits, with exact gradients and Hessians."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, override

import numpy as np

from multipen.arrays import Floats
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.line_scans import LineScans
from multipen.solvers.problem import LeastSquaresProblem
from multipen.solvers.solution import Equations, Solution
from multipen.tuning.criteria import Criterion, Differentiable
from multipen.tuning.evaluators.deviance import (
    compute_residuals,
    compute_scan_deviance,
    differentiate_deviance,
)
from multipen.tuning.evaluators.evaluator import CriterionEvaluator
from multipen.tuning.evaluators.loo import LeaveOneOutDeviance


@dataclass(frozen=True)
class LeastSquaresEvaluator(CriterionEvaluator[Solution]):
    """Scores K fits, each on the rows that its entry of `roots` represents."""

    criterion: Criterion
    problem: LeastSquaresProblem
    equations: Equations
    roots: Floats
    """(K, r, q + 1): roots of [X y]."""
    row_count: int
    deviance_floor: float
    has_scale: bool = True
    """False for the working model of a family whose scale is 1."""

    @classmethod
    def from_problem(
        cls, criterion: Criterion, problem: LeastSquaresProblem, has_scale: bool = True
    ) -> Self:
        """Score the fold fits on their held-out rows, or else the one fit on all the rows."""
        if criterion.split_argument:
            assert problem.folds
            folds = problem.folds
            equations, roots, row_count = (
                folds.training_equations,
                folds.held_out_roots,
                folds.held_out_count,
            )
        else:
            row_count, roots = problem.row_count, problem.root[None]
            leaves_one_out = criterion.leaves_one_out
            equations = (
                problem.build_equations(row_count - 1) if leaves_one_out else problem.equations
            )
        floor = problem.rounding_deviance
        return cls(criterion, problem, equations, roots, row_count, floor, has_scale)

    def compute_scan_scores(self, lines: LineScans) -> Floats:
        """Return the score at each point of each line, (L, T)."""
        return self.criterion.compute_score(ScanStatistics(self), lines).value

    @cached_property
    def leave_one_out(self) -> LeaveOneOutDeviance:
        """The rows, for a criterion that `leaves_one_out`."""
        return LeaveOneOutDeviance(self.problem)

    @override
    def compute_deviance(self, fits: Solution) -> Derivatives:
        if self.criterion.leaves_one_out:
            return self.leave_one_out.compute_derivatives(fits)
        return differentiate_deviance(self.roots, fits)

    @override
    def compute_edf(self, fits: Solution) -> Derivatives:
        return fits.differentiate_total_edf()

    @override
    def compute_log_determinant_ratio(self, fits: Solution) -> Derivatives:
        return fits.log_determinant_ratio

    @override
    def compute_profile_likelihood(self, fits: Solution) -> Derivatives:
        theta = fits.coefficients[0]
        penalty_gradients = fits.penalties[0] * theta
        gradient = penalty_gradients @ theta
        hessian = np.diag(gradient) + 2 * penalty_gradients @ fits.jacobian[0].T
        value = self.compute_penalized_deviance(fits)
        return self.profile_scale(Derivatives(value, gradient, hessian))

    def compute_penalized_deviance(self, fits: Solution) -> float:
        """Return the deviance plus θ'Sθ."""
        errors = compute_residuals(self.roots, fits)[0]
        penalty = (fits.penalties[0] @ fits.coefficients[0] ** 2).sum()
        return float(errors @ errors + penalty) + self.deviance_floor

    def profile_scale[Value: Differentiable](self, penalized_deviance: Value) -> Value:
        """Return the negative log likelihood at the best scale, given the penalised deviance."""
        df = self.problem.row_count - self.problem.null_dimension
        misfit = penalized_deviance.log(df) if self.has_scale else penalized_deviance
        return misfit.affine(0.5, self._likelihood_constant)

    @cached_property
    def _likelihood_constant(self) -> float:
        df = self.problem.row_count - self.problem.null_dimension
        return float(df * (1 + np.log(2 * np.pi / df)) - self.problem.dataset.total_log_weight) / 2


@dataclass(frozen=True, slots=True)
class ScanValues:
    """A statistic at each point of each line, (L, T). It is a `Differentiable` of values alone."""

    value: Floats

    def __add__(self, other: ScanValues) -> ScanValues:
        return ScanValues(self.value + other.value)

    def affine(self, factor: float, constant: float = 0.0) -> ScanValues:
        """Return factor · this + constant."""
        return ScanValues(factor * self.value + constant)

    def log(self, factor: float = 1.0, floor: float = 0.0) -> ScanValues:
        """Return factor · log(this + floor)."""
        return ScanValues(factor * np.log(self.value + floor))

    def chain(self, value: Floats, slope: Any, curvature: Any) -> ScanValues:
        """Return h(this), which is `value`."""
        return ScanValues(value)


class ScanStatistics:
    """The `FitStatistics` of a `LeastSquaresEvaluator` along lines in log lambda."""

    def __init__(self, evaluator: LeastSquaresEvaluator) -> None:
        self._evaluator, self.problem = evaluator, evaluator.problem
        self.row_count, self.has_scale = evaluator.row_count, evaluator.has_scale
        self.deviance_floor = evaluator.deviance_floor

    def compute_deviance(self, lines: LineScans) -> ScanValues:
        """Return the deviance that the criterion measures."""
        if self._evaluator.criterion.leaves_one_out:
            return ScanValues(self._evaluator.leave_one_out.compute_scan(lines))
        return ScanValues(compute_scan_deviance(self._evaluator.roots, lines))

    def compute_edf(self, lines: LineScans) -> ScanValues:
        """Return the total effective degrees of freedom."""
        reductions = (lines.project(self._evaluator.roots[..., :-1]) ** 2).sum(axis=3)[..., None]
        return ScanValues(lines.origin.edf.sum() - (lines.shrinkage @ reductions)[0, ..., 0])

    def compute_profile_likelihood(self, lines: LineScans) -> ScanValues:
        """Return the negative penalised log likelihood."""
        at_origin = self._evaluator.compute_penalized_deviance(lines.origin)
        along = at_origin + (lines.displacements * lines.loadings)[0].sum(axis=2)
        return self._evaluator.profile_scale(ScanValues(np.maximum(along, 1e-12 * at_origin)))

    def compute_log_determinant_ratio(self, lines: LineScans) -> ScanValues:
        """Return log |H| - log |S|₊."""
        # |S|₊ grows with the scaled fraction of each column's penalty. Each eigenvalue of 1 that
        # the spectrum omits contributes one factor of the multiplier to |H|.
        penalties, multipliers = lines.origin.penalties[0], lines.multipliers[..., None]
        fraction = np.take_along_axis(lines.directions @ penalties, lines.columns, axis=1)
        fraction = (fraction / penalties.sum(axis=0)[lines.columns])[:, None]
        omitted_count = lines.columns.shape[1] - lines.determinant_factors.shape[3]
        return ScanValues(
            lines.origin.log_determinant_ratio.value
            + np.log(lines.determinant_factors[0]).sum(axis=2)
            + omitted_count * np.log(lines.multipliers)
            - np.log(1 - fraction + multipliers * fraction).sum(axis=2)
        )
