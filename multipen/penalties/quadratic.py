"""The quadratic penalty ½ θ'Sθ of smooths, random effects and ridge terms.

Each term is reparameterized once, when it is built, so that its S is diagonal.
"""

from dataclasses import dataclass

import numpy as np

from multipen.arrays import Floats


@dataclass(frozen=True)
class QuadraticPenalty:
    """½ Σ diagonal_i θ_i² over the coefficients of one term or one group. It has one lambda."""

    label: str
    diagonal: Floats
    fixed_lambda: float | None = None
    """The value of `lam=` in the formula, or None."""
    groups: tuple[int, ...] = ()
    """The index of its group within the term. Empty means the whole term."""
    pool: str | None = None
    """The lambdas of penalties with the same `pool` are pooled by default."""
    tie: str | None = None
    """Penalties with the same `tie` always share one lambda, as with `id=`."""


def diagonalize_penalty(root: Floats) -> tuple[Floats, Floats]:
    """Return the rotation V (k, k) and the diagonal of V'SV, for S = root' root.

    `root` has full rank. The diagonal is in decreasing order, so the null space comes last.
    """
    _, singular_values, rotation = np.linalg.svd(root)
    diagonal = np.zeros(root.shape[1])
    diagonal[: len(singular_values)] = singular_values**2
    return rotation.T, diagonal
