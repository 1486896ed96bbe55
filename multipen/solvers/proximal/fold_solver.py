"""Fit one training set at one vector of lambdas, by coordinate descent and Newton steps.

`ProximalEquations` calls this for each fold. The base columns are first transformed so that their
Gram matrix and their penalty are both diagonal. The kernels then treat them as ordinary columns,
the first d of P = d + p. The *state* is the coefficient vector of those P columns.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh

from multipen.arrays import Floats, Ints
from multipen.errors import UnsupportedError
from multipen.kernels import compile_kernel
from multipen.solvers.proximal import coordinate_descent
from multipen.solvers.proximal.active_hessian import (
    JITTER,
    CholeskyHessian,
    PenaltyHessian,
    WoodburyHessian,
)
from multipen.solvers.proximal.layout import GroupLayout
from multipen.solvers.proximal.row_sets import RowSet
from multipen.solvers.proximal.trial_steps import iter_trial_steps

EXACT_TOLERANCE, SEARCH_TOLERANCE = 1e-9, 2e-3
"""The tolerance of the optimality conditions, relative to the penalty. At the search tolerance, a
fit's score is within about 0.05 of the exact one."""
MIN_DESCENT_CYCLES = 10
"""An approximate fit runs at least this many descent cycles before it tries Newton's method."""
COLUMNS_PER_CYCLE = 100
"""A Newton step costs about one descent cycle per this many non-zero columns."""
MAX_STEPS_PER_HESSIAN = 5
"""The maximum number of Newton steps that reuse one factorization."""
MAX_ROUNDS = 300
MAX_HESSIAN_SIZE = 6000
"""The maximum order of a factorized matrix: the number of non-zero columns, or else of rows."""


@dataclass(frozen=True)
class DiagonalizedBase:
    """The base times V, where V'HV = I and V'SV is diagonal, for its Hessian H and penalty S."""

    vectors: Floats
    """(d, d): V."""
    inverse: Floats
    """(d, d): V⁻¹."""
    penalty: Floats
    """(d,): the diagonal of V'SV."""
    columns: Floats
    """(d, n): the transformed base columns."""

    @classmethod
    def from_gram(cls, rows: RowSet, gram: Floats, penalty: Floats) -> Self:
        """Diagonalize the base. `gram` includes any constraint rows, which become part of S."""
        hessian = gram + np.diag(penalty)
        data_gram = (rows.base * rows.multiplicities) @ rows.base.T
        values, vectors = eigh(hessian - data_gram, hessian) if gram.size else (penalty, gram)
        return cls(vectors, vectors.T @ hessian, values.clip(0, 1), vectors.T @ rows.base)


@dataclass(frozen=True)
class FoldSolver:
    """The solver for one training set, with the penalties on all its P columns."""

    rows: RowSet
    diagonalized_base: DiagonalizedBase
    penalties: coordinate_descent.ColumnPenalties
    group_of_column: Ints
    """(P,): the group index of each column. Each base column is a separate group."""
    constant_coefficients: Floats
    """(d,): the base coefficients whose linear predictor is 1."""

    @classmethod
    def from_layout(
        cls,
        rows: RowSet,
        base: DiagonalizedBase,
        constant: Floats,
        layout: GroupLayout,
        strengths: Floats,
    ) -> Self:
        """Expand `strengths` (3, B), the multipliers of ‖θ‖₁, ‖θ‖₂ and ‖θ‖² / 2, to P columns."""
        d = len(base.penalty)
        by_column = np.zeros((3, d + len(layout.group_of_column)))
        by_column[2, :d] = base.penalty
        by_column[:, d:] = np.repeat(strengths, layout.group_sizes, axis=1)
        starts = np.concatenate([np.arange(d), d + layout.group_starts])
        groups = np.concatenate([np.arange(d), d + layout.group_of_column])
        penalties = coordinate_descent.ColumnPenalties(
            by_column[0], by_column[1], by_column[2], starts
        )
        return cls(rows, base, penalties, groups, constant)

    def minimize(
        self,
        base: Floats,
        theta: Floats,
        start_correlations: Floats,
        is_approximate: bool,
        allow_float32: bool = True,
    ) -> tuple[Floats, Floats, Floats, bool]:
        """Fit from `base` and `theta`. `start_correlations` (p,) select the first working set.

        Returns the base, θ, the correlations, and whether the fit converged. An approximate fit
        uses `SEARCH_TOLERANCE` and float32, and restarts in float64 if descent stalls three times.
        """
        d, tolerance = len(base), SEARCH_TOLERANCE if is_approximate else EXACT_TOLERANCE
        store, weights, residual, state = self.initialize_state(
            base, theta, is_approximate and allow_float32
        )
        arguments = store, self.penalties, weights, residual, state
        is_float32 = weights.itemsize == 4
        correlations = np.concatenate([np.zeros(d), start_correlations])
        is_working = np.zeros(len(state), dtype=bool)
        curvature = np.full(len(state), -1.0)
        rounding_error = (3e-7 if is_float32 else 1e-13) * self.rows.response_norm
        coordinate_descent.expand_working_set(
            correlations, state, self.penalties, tolerance, is_working
        )
        extra_cycles = int(np.count_nonzero(theta)) // COLUMNS_PER_CYCLE
        cycles = MIN_DESCENT_CYCLES + extra_cycles if is_approximate else 1
        converged, failure_count = False, 0
        for _ in range(MAX_ROUNDS):
            columns = is_working.nonzero()[0]
            block_starts = self.find_block_starts(columns)
            if coordinate_descent.run_coordinate_descent(
                *arguments, curvature, columns, block_starts, tolerance, rounding_error, cycles
            ):
                coordinate_descent.fill_correlations(
                    store, residual, correlations, np.arange(len(correlations))
                )
                if converged := not coordinate_descent.expand_working_set(
                    correlations, state, self.penalties, tolerance, is_working
                ):
                    break
            elif is_float32 and failure_count == 2:
                restart = self.extract_base(state), state[d:], correlations[d:]
                return self.minimize(*restart, is_approximate, allow_float32=False)
            else:
                self._take_newton_steps(*arguments, allow_float32=failure_count < 2)
                cycles, failure_count = 1 + is_approximate, failure_count + 1
        return self.extract_base(state), state[d:], correlations[d:], converged

    def initialize_state(
        self, base: Floats, theta: Floats, allow_float32: bool
    ) -> tuple[coordinate_descent.ColumnStore, Floats, Floats, Floats]:
        """Return the inputs of the kernels: the columns, weights, weighted residual and state.

        With `allow_float32`, the first three are float32 if the residual stays accurate enough.
        """
        rows = self.rows
        entries, *index_arrays = rows.columns.get_kernel_arrays(
            allow_float32 and 1e-10 < rows.response_norm < 1e10
        )
        base_columns = self.diagonalized_base.columns.astype(entries.dtype, copy=False)
        store = coordinate_descent.ColumnStore(base_columns, entries, *index_arrays)
        state = np.concatenate(
            [self.diagonalized_base.inverse @ (base - self._compute_centering_offset(theta)), theta]
        )
        weights = rows.multiplicities.astype(entries.dtype, copy=False)
        residual = (rows.multiplicities * rows.response).astype(entries.dtype, copy=False)
        coordinate_descent.subtract_fit(store, state, weights, residual)
        if residual.itemsize == 4 and float(residual @ residual) < (0.03 * rows.response_norm) ** 2:
            return self.initialize_state(base, theta, False)
        return store, weights, residual, state

    def extract_base(self, state: Floats) -> Floats:
        """Return the base coefficients (d,) in solver coordinates, from the kernels' `state`."""
        d = len(self.constant_coefficients)
        return self.diagonalized_base.vectors @ state[:d] + self._compute_centering_offset(
            state[d:]
        )

    def find_block_starts(self, columns: Ints) -> Ints:
        """Return the index in `columns` at which each block starts, followed by `len(columns)`.

        A block is a group with an L2 penalty, or else a single column.
        """
        return _find_block_starts(columns, self.group_of_column, self.penalties.group_l2)

    def factorize_hessian(
        self, theta: Floats, allow_float32: bool = False, jitter: float = 0.0
    ) -> tuple[CholeskyHessian | WoodburyHessian, PenaltyHessian]:
        """Factorize the Hessian on the diagonalized base and the non-zeros of `theta` (p,).

        Also returns the penalty's part of the Hessian.
        """
        d, active = len(self.constant_coefficients), (theta != 0).nonzero()[0]
        indices, penalties = np.concatenate([np.arange(d), d + active]), self.penalties
        values = np.concatenate([np.ones(d), theta[active]])
        penalty_hessian = PenaltyHessian.from_coefficients(
            values,
            penalties.group_l2[indices],
            penalties.ridge[indices],
            self.find_block_starts(indices),
        )
        rows, row_scales = self.rows.distinct_rows
        base = self.diagonalized_base.columns.take(rows, axis=1) * row_scales
        if min(len(indices), len(rows)) > MAX_HESSIAN_SIZE:
            raise UnsupportedError(
                f"{len(indices):,} coefficients would be non-zero. With more than "
                f"{MAX_HESSIAN_SIZE:,} rows, the limit is {MAX_HESSIAN_SIZE:,}. Increase "
                "`lambdas`, or the lower limits in `bounds`."
            )
        if len(indices) > min(1.5 * len(rows) + 50, MAX_HESSIAN_SIZE):
            columns = np.concatenate([base, self.rows.columns.take(active, rows, row_scales)])
            return WoodburyHessian.from_columns(columns, penalty_hessian), penalty_hessian
        active_gram, cross = self.rows.columns.compute_grams(
            active, rows, row_scales, base, allow_float32
        )
        gram = np.empty((len(indices), len(indices)), active_gram.dtype)
        gram[:d, :d] = np.diag(1 - self.diagonalized_base.penalty)
        gram[d:, d:], gram[d:, :d], gram[:d, d:] = active_gram, cross, cross.T
        hessian = CholeskyHessian.from_gram(gram, penalty_hessian, jitter)
        return (
            (hessian, penalty_hessian) if hessian else self.factorize_hessian(theta, False, jitter)
        )

    def _take_newton_steps(
        self,
        store: coordinate_descent.ColumnStore,
        penalties: coordinate_descent.ColumnPenalties,
        weights: Floats,
        residual: Floats,
        state: Floats,
        allow_float32: bool,
    ) -> None:
        """Update `state` and `residual` by Newton steps on the non-zero columns, with one Hessian.

        Stops when a step is shortened, a coefficient becomes zero, or convergence slows.
        """
        d = len(self.constant_coefficients)
        columns = np.concatenate([np.arange(d), d + np.flatnonzero(state[d:])])
        hessian = self.factorize_hessian(state[d:], allow_float32, JITTER)[0]
        rhs, previous_decrease = np.empty(len(columns)), np.inf
        l1, l2, ridge = (multipliers[columns] for multipliers in penalties[:3])
        block_starts, centers = self.find_block_starts(columns), self.rows.columns.centers
        # The Hessian is for centered columns, but the kernels read `SparseColumns` uncentered.
        shifts = np.zeros(len(columns) - d) if centers is None else centers[columns[d:] - d]
        constant = self.diagonalized_base.inverse @ self.constant_coefficients
        for _ in range(MAX_STEPS_PER_HESSIAN):
            theta = state[columns]
            coordinate_descent.fill_correlations(store, residual, rhs, columns)
            rhs[d:] -= rhs[:d] @ constant * shifts
            rhs -= l1 * np.sign(theta) + ridge * theta
            rhs -= l2 * PenaltyHessian.from_coefficients(theta, l2, ridge, block_starts).direction
            step = hessian.solve(rhs[None])[0]
            decrease = rhs @ step
            for trial in iter_trial_steps(hessian, theta, step, l1 > 0):
                is_full_step, update = trial is step, trial.copy()
                update[:d] -= constant * (shifts @ update[d:])
                if coordinate_descent.try_step(
                    store, penalties, weights, residual, state, columns, block_starts, update
                ):
                    break
            is_converging = 1e-22 * (residual @ residual) < decrease < previous_decrease / 4
            if not (is_full_step and is_converging and state[columns[d:]].all()):
                return
            previous_decrease = decrease

    def _compute_centering_offset(self, theta: Floats) -> Floats | float:
        """Return the base coefficients for centered columns minus those for uncentered ones."""
        centers = self.rows.columns.centers
        return 0.0 if centers is None else self.constant_coefficients * (centers @ theta)


@compile_kernel
def _find_block_starts(columns: Ints, groups: Ints, l2: Floats) -> Ints:
    starts, block_count = np.empty(len(columns) + 1, np.intp), 0
    for k, j in enumerate(columns):
        if k == 0 or l2[j] == 0 or groups[j] != groups[columns[k - 1]]:
            starts[block_count], block_count = k, block_count + 1
    starts[block_count] = len(columns)
    return starts[: block_count + 1]
