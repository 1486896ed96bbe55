"""Absorb linear constraints on a term's coefficients by reparameterizing its columns.

Smooths use this for the sum-to-zero constraint, and nested smooths for identifiability.
"""

import numpy as np

from multipen.arrays import Floats


def compute_orthogonal_complement(vector: Floats) -> Floats:
    """Return k - 1 orthonormal columns orthogonal to `vector` (k,), by a Householder reflection."""
    v = vector.copy()
    v[0] += np.copysign(np.sqrt(vector @ vector), vector[0])
    complement: Floats = (np.eye(len(v)) - v[:, None] * (2 * v / (v @ v)))[:, 1:]
    return complement


def absorb_constraints(constraints: Floats, diagonals: Floats) -> tuple[Floats, Floats]:
    """Return Z (k, k - r) with C Z = 0, and the penalty diagonals (J, k - r) of its columns.

    `constraints` is C (r, k), and `diagonals` (J, k) holds the current penalties. The unpenalized
    coefficients alone must be able to satisfy the constraints. Each penalized column gets the
    minimum-norm unpenalized correction that satisfies them, so every penalty stays diagonal. The
    unpenalized columns of Z come last. They are orthonormal, and orthogonal to the others.
    """
    is_penalized, r = diagonals.any(axis=0), len(constraints)
    penalized, unpenalized = np.flatnonzero(is_penalized), np.flatnonzero(~is_penalized)
    q, upper = np.linalg.qr(constraints[:, unpenalized].T, mode="complete")
    z = np.zeros((is_penalized.size, is_penalized.size - r))
    z[penalized, np.arange(len(penalized))] = 1
    corrections = np.linalg.solve(upper[:r].T, constraints[:, penalized])
    z[unpenalized] = np.hstack([-q[:, :r] @ corrections, q[:, r:]])
    return z, np.pad(diagonals[:, penalized], [(0, 0), (0, len(unpenalized) - r)])
