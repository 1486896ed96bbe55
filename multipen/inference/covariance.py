"""The covariance of the final fit's coefficients, stored as roots and formed only on request."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from multipen.arrays import Floats, Ints, Matrix, to_dense
from multipen.design.dataset import Dataset
from multipen.linalg import invert_upper_triangular


@dataclass(frozen=True)
class Covariance:
    """Σ L L' over `added_roots`, minus the same sum over `subtracted_roots`.

    A root L may be sparse. Variances computed as ‖x'L‖² stay accurate for nearly collinear columns,
    where x'Vx suffers catastrophic cancellation.
    """

    added_roots: tuple[Matrix, ...]
    subtracted_roots: tuple[Matrix, ...] = ()

    def map_roots(self, linear_map: Callable[[Matrix], Matrix]) -> Covariance:
        """Return the covariance of `linear_map`(θ). The map acts on each column of a matrix."""
        return Covariance(
            tuple(map(linear_map, self.added_roots)), tuple(map(linear_map, self.subtracted_roots))
        )

    def transform(self, rows: Matrix) -> Covariance:
        """Return the covariance of `rows` @ θ."""
        return self.map_roots(lambda root: rows @ root)

    @property
    def variances(self) -> Floats:
        """The diagonal."""
        return np.maximum(self._sum_roots(_sum_row_squares), 0)

    @property
    def matrix(self) -> Floats:
        """The dense covariance matrix."""
        return self._sum_roots(lambda root: to_dense(root @ root.T))

    def _sum_roots(self, square: Callable[[Matrix], Floats]) -> Floats:
        return np.asarray(
            sum(map(square, self.added_roots)) - sum(map(square, self.subtracted_roots))
        )


def _sum_row_squares(root: Matrix) -> Floats:
    is_dense = isinstance(root, np.ndarray)
    return np.asarray(np.einsum("ij,ij->i", root, root) if is_dense else (root * root).sum(axis=1))


def compute_woodbury_inverse(
    dataset: Dataset, rows: Ints, penalty: Floats, unpenalized: Ints
) -> Covariance:
    """Return H⁻¹ for a diagonal `penalty` (p,), in O(n p) memory, by the Woodbury identity.

    The penalized coefficients have their prior covariance minus the part explained by `rows`.
    Conditional on them, the `unpenalized` coefficients are a least-squares fit.
    """
    x, width = dataset.build_weighted_block(rows)[:, :-1], len(penalty)
    prior_sd = np.divide(1, np.sqrt(penalty), out=np.zeros(width), where=penalty > 0)
    norms = np.linalg.norm(x[:, unpenalized], axis=0).clip(1e-300)
    left, singular_values, right = np.linalg.svd(x[:, unpenalized] / norms)
    rank = int((singular_values > 1e-13).sum())
    unpenalized_root = np.zeros((width, rank))
    unpenalized_root[unpenalized] = right[:rank].T / singular_values[:rank] / norms[:, None]

    x *= prior_sd
    contrasts = left[:, rank:]
    kernel = contrasts.T @ (x @ x.T) @ contrasts + np.eye(len(x) - rank)
    explained = x.T @ (contrasts @ invert_upper_triangular(np.linalg.cholesky(kernel).T))
    absorbed = sparse.csr_array(unpenalized_root) @ sparse.csr_array(left[:, :rank].T @ x)
    prior_root = sparse.diags_array(prior_sd) - absorbed
    return Covariance((prior_root, unpenalized_root), (prior_root @ explained,))
