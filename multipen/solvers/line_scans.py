"""Compute the exact fit along lines in log lambda, with one small eigendecomposition per line.

The tuning search uses these line scans to evaluate a criterion over the whole range of a lambda.
Multiplying some lambdas by t changes H only on their m columns. If D is their penalty there, and
D^½ H⁻¹ D^½ = V diag(μ) V', then by the Woodbury identity

    H(t)⁻¹ = H⁻¹ - U' diag(f) U,    U = V' D^½ H⁻¹,    f = (t - 1) / (1 - μ + t μ).

This requires quadratic penalties. With a user-defined penalty, each point is refitted.

Arrays have axes for K training sets, L lines, T points on a line, and the m columns.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from multipen.arrays import Bools, Floats, Ints
from multipen.solvers.bordered import BorderedSolution
from multipen.solvers.convex import ConvexSolution
from multipen.solvers.solution import Solution


@dataclass(frozen=True)
class LineScans:
    """The fits along L lines through `origin`, each of which changes the penalty on m columns."""

    origin: Solution
    directions: Floats
    """(L, J): 1 for the lambdas that each line multiplies, and 0 for the others."""
    multipliers: Floats
    """(L, T): t."""
    columns: Ints
    """(L, m)"""
    vectors: Floats
    """(K, L, m, m): D^½ V."""
    loadings: Floats
    """(K, L, 1, m): U X'Wy."""
    determinant_factors: Floats
    """(K, L, T, m): 1 - μ + t μ, whose product is |H(t)| / |H|."""
    shrinkage: Floats
    """(K, L, T, m): f."""

    @property
    def displacements(self) -> Floats:
        """(K, L, T, m): coordinates such that θ(t) = θ - displacements @ U."""
        return self.shrinkage * self.loadings

    def project(self, rows: Floats) -> Floats:
        """Return U X' (K, L, m, r), where X is `rows` (K, r, q)."""
        return self.vectors.mT @ self.origin.solve_columns(rows, self.columns)


@dataclass(frozen=True)
class RefittedLineScans:
    """The part of `LineScans` that held-out losses use, computed by refitting at each point."""

    origin: ConvexSolution
    differences: Floats
    """(K, L, T, q): θ - θ(t)."""

    @classmethod
    def from_solution(cls, origin: ConvexSolution, directions: Floats, steps: Floats) -> Self:
        """Refit at `steps` (L, T) along `directions` (L, J). Where a fit fails, θ(t) = θ."""
        fold_count, width = origin.coefficients.shape
        differences = np.zeros((fold_count, *steps.shape, width))
        for (line, point), step in np.ndenumerate(steps):
            with suppress(np.linalg.LinAlgError):
                solution = origin.equations.solve(origin.log_lambdas + step * directions[line])
                differences[:, line, point] = origin.coefficients - solution.coefficients
        return cls(origin, differences)

    @property
    def displacements(self) -> Floats:
        """(K, L, T, T): identity matrices, which select each point's row of `project`."""
        fold_count, line_count, point_count, _ = self.differences.shape
        shape = fold_count, line_count, point_count, point_count
        return np.broadcast_to(np.eye(point_count), shape)

    def project(self, rows: Floats) -> Floats:
        """Return the differences in fitted values (K, L, T, r) on `rows` (K, r, q)."""
        return self.differences @ rows.mT[:, None]


def find_cheap_lines(origin: Solution, directions: Floats) -> Bools:
    """Return a mask (L,) of the lines that are cheap relative to a fit.

    These are all lines except those that change the penalty of an eliminated random effect.
    """
    if not isinstance(origin, BorderedSolution):
        return np.ones(len(directions), dtype=bool)
    is_cheap: Bools = (directions @ origin.penalties[0, :, origin.level_columns].T).sum(axis=1) == 0
    return is_cheap


def iter_line_scans(
    origin: Solution, directions: Floats, steps: Floats
) -> Iterator[tuple[Ints, LineScans]]:
    """Compute the fits at `steps` (L, T) in log lambda along each of `directions` (L, J).

    Lines with the same number of columns form one batch. Yields each batch's line indices and fits.
    """
    if isinstance(origin, ConvexSolution):  # the cast is safe, as only held-out losses apply
        yield (
            np.arange(len(steps)),
            cast(LineScans, RefittedLineScans.from_solution(origin, directions, steps)),
        )
        return
    line_penalties = directions @ origin.penalties
    support = line_penalties[0] > 0
    widths = support.sum(axis=1)
    for width in set(widths.tolist()):
        indices = np.flatnonzero(widths == width)
        columns = np.nonzero(support[indices])[1].reshape(len(indices), width)
        penalty_root = np.sqrt(line_penalties[:, indices[:, None], columns])
        values, vectors = origin.decompose_inverse(columns, penalty_root)
        values = values.clip(0, 1 - 1e-15)[:, :, None]
        t = np.exp(steps[indices])
        factors = 1 - values + t[..., None] * values
        vectors *= penalty_root[..., None]
        loadings = origin.coefficients[:, columns][:, :, None] @ vectors
        shrinkage = (t[..., None] - 1) / factors
        scan = LineScans(
            origin, directions[indices], t, columns, vectors, loadings, factors, shrinkage
        )
        yield indices, scan
