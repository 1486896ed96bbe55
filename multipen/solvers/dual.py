"""Fit the folds of a wide ridge model in dual form, from one shared set of n x n kernels.

With K = Σ_j K_j / n λ_j and the unpenalized columns U, a fold's fitted values are K α + U γ, where
on its training rows

    (I + K) α + U γ = y,    U'α = 0.

The penalized coefficients are never formed, so one evaluation of the dual held-out criterion reads
J n² numbers, regardless of the number of folds or columns.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack

from multipen.arrays import Floats, Ints
from multipen.solvers.kernel import compute_kernels
from multipen.solvers.problem import UNDETERMINED_TOLERANCE, LeastSquaresProblem


@dataclass(frozen=True)
class DualEquations:
    """K training sets, each the complement of its held-out set."""

    kernels: Floats
    """(J, n, n): the K_j."""
    unpenalized: Floats
    """(n, u): U."""
    response: Floats
    training: list[Ints]
    held_out: list[Ints]

    @classmethod
    def from_problem(cls, problem: LeastSquaresProblem) -> Self | None:
        """Return None unless the training sets are complements, and U has full rank in each."""
        splits, u = problem.splits, problem.null_dimension
        if splits is None or splits.training is not None:
            return None
        training = [
            splits.get_training_indices(k, problem.row_count) for k in range(len(splits.held_out))
        ]
        rows = problem.weighted_rows
        grams = np.stack([rows[indices, :u].T @ rows[indices, :u] for indices in training])
        if (np.linalg.eigvalsh(grams) < 1e4 * UNDETERMINED_TOLERANCE).any():
            return None
        kernels = compute_kernels(rows[None], problem.penalties)[0]
        return cls(kernels, rows[:, :u], rows[:, -1], training, list(splits.held_out))

    def solve(self, log_lambdas: Floats) -> DualSolution:
        """Factorize at `log_lambdas`. Raises `LinAlgError` if a system is numerically singular."""
        lambdas = np.exp(log_lambdas)
        inverse_lambdas = np.divide(1, lambdas, out=np.zeros_like(lambdas), where=lambdas > 0)
        kernel = np.tensordot(inverse_lambdas, self.kernels, 1)
        pairs = zip(self.training, self.held_out, strict=True)
        return DualSolution(
            self,
            inverse_lambdas,
            [HeldOutErrorMap.from_kernel(kernel, self.unpenalized, *pair) for pair in pairs],
        )


@dataclass(frozen=True)
class HeldOutErrorMap:
    """One fold's linear map from a response to its held-out errors. Vectors are columns."""

    training: Ints
    held_out: Ints
    factor: Floats
    """The Cholesky factor of V = I + K on the training rows."""
    cross_kernel: Floats
    """The block of K with held-out rows and training columns."""
    whitened: Floats
    """V⁻¹U R⁻¹ on the training rows, where R'R = U'V⁻¹U."""
    held_out_whitened: Floats
    """(U - K V⁻¹U) R⁻¹ on the held-out rows."""

    @classmethod
    def from_kernel(
        cls, kernel: Floats, unpenalized: Floats, training: Ints, held_out: Ints
    ) -> Self:
        """Factorize one fold's system. `kernel` (n, n) is Σ_j K_j / λ_j."""
        kernel_rows = kernel[training] / len(training)
        system = kernel_rows.take(training, axis=1)
        system.flat[:: len(training) + 1] += 1
        factor, failed = lapack.dpotrf(system.T, 1, 0, 1)
        if failed:
            raise np.linalg.LinAlgError("The kernel matrix I + K is numerically singular.")
        cross_kernel, training_u = kernel_rows.take(held_out, axis=1).T, unpenalized[training]
        solved = lapack.dpotrs(factor, training_u, 1)[0] if training_u.size else training_u
        inverse_root = np.linalg.inv(np.linalg.cholesky(training_u.T @ solved)).T
        held_out_u = (unpenalized[held_out] - cross_kernel @ solved) @ inverse_root
        return cls(training, held_out, factor, cross_kernel, solved @ inverse_root, held_out_u)

    def apply(self, responses: Floats) -> tuple[Floats, Floats]:
        """Return α on the training rows, and the held-out errors, for `responses` (n, r)."""
        y = responses[self.training]
        solved, whitened_gamma = lapack.dpotrs(self.factor, y, 1)[0], self.whitened.T @ y
        errors = (
            responses[self.held_out]
            - self.cross_kernel @ solved
            - self.held_out_whitened @ whitened_gamma
        )
        return solved - self.whitened @ whitened_gamma, errors

    def apply_transpose(self, errors: Floats) -> Floats:
        """Apply the transpose of the error map to `errors`, and return its training rows."""
        solved = lapack.dpotrs(self.factor, errors @ self.cross_kernel, 1)[0]
        return np.asarray(-solved - self.whitened @ (errors @ self.held_out_whitened))


@dataclass(frozen=True)
class DualSolution:
    """The factorized systems of K folds at one vector of lambdas."""

    equations: DualEquations
    inverse_lambdas: Floats
    """(J,): 1 / λ_j."""
    error_maps: list[HeldOutErrorMap]

    def apply_kernels(self, vectors: Floats) -> Floats:
        """Return K_j v / n λ_j (K, n, J), where v is each fold's row of `vectors` (K, n)."""
        kernels, sizes = self.equations.kernels, [len(fold.training) for fold in self.error_maps]
        products = (vectors / np.array(sizes)[:, None]) @ kernels.reshape(-1, vectors.shape[1]).T
        return np.asarray(
            products.reshape(len(vectors), len(kernels), -1).mT * self.inverse_lambdas
        )
