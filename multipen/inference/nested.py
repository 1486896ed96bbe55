"""The test of a penalized model against a larger one.

The deviances of two tuned fits have no usable null distribution, since the degrees of freedom are
estimated from the same response. This score test uses only the null model's fit and the larger
model's columns, and so does not depend on the larger model's lambdas.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from multipen.arrays import Bools, Floats
from multipen.design.blocks import split_into_blocks
from multipen.design.dataset import Dataset
from multipen.design.design import Design
from multipen.inference.identifiability import (
    SPAN_TOLERANCE,
    compute_orthonormal_basis,
    is_in_span,
    normalize_columns,
    project_out,
)
from multipen.inference.score_test import compute_score_pvalue, decompose_kernel
from multipen.linalg import compute_r_factor

MAX_TESTED_SHARE = 2 / 3
"""The fraction of the null model's residual df that is tested. The remainder estimates scale."""


@dataclass(frozen=True)
class ModelPair:
    """Columns of one root (r, p + q + 2) of the weighted rows of two models."""

    null_columns: Floats
    null_penalty: Floats
    """(p,): the diagonal of the null model's summed penalty."""
    columns: Floats
    design: Design
    penalties: Floats
    """(J, q): the diagonals of the alternative model's penalties."""
    offset_difference: Floats
    response: Floats
    row_count: int

    @classmethod
    def from_datasets(
        cls,
        working: Dataset,
        null_lambdas: Floats,
        alternative: Dataset,
        lambdas: Floats,
        offset_difference: Floats,
    ) -> Self:
        """Reduce the rows. `working` is the null model's least-squares or IRLS working dataset."""
        design, null_width = alternative.design, working.design.width
        width = null_width + design.width + 2
        root = np.zeros((0, width))
        for rows in split_into_blocks(working.all_rows, width):
            block = np.column_stack(
                [design.build_block(alternative.variables, rows), offset_difference[rows]]
            )
            block *= np.sqrt(working.row_weights[rows])[:, None]
            root = compute_r_factor(
                np.vstack([root, np.hstack([working.build_weighted_block(rows), block])])
            )
        return cls(
            root[:, :null_width],
            working.row_count * null_lambdas @ working.design.penalty_diagonals,
            root[:, null_width + 1 : -1],
            design,
            design.penalty_diagonals[lambdas > 0],
            root[:, -1:],
            root[:, null_width],
            working.row_count,
        )

    @cached_property
    def is_nested(self) -> bool:
        """Whether the alternative model has every column of the null model, or spans it.

        Random effects, and terms that can interpolate the rows, span columns that they do not
        model. They do not count, and nor do the penalized columns that the models share.
        """
        is_null_shared, is_shared = self._shared_columns
        is_unpenalized = ~self.penalties.any(axis=0)
        is_random = np.array([term.is_random for term in self.design.terms], bool)
        is_added = ~is_shared & ~is_random[self.design.term_indices]
        basis = compute_orthonormal_basis(self.columns[:, is_unpenalized | is_added])
        if basis.shape[1] >= self.row_count:
            basis = compute_orthonormal_basis(self.columns[:, is_unpenalized])
        required = np.hstack([self.null_columns[:, ~is_null_shared], self.offset_difference])
        return bool(is_in_span(basis, required).all())

    def compute_pvalue(self, has_scale: bool) -> float:
        """Test that the added columns have no effect. It is NaN if they add no function.

        The null model's penalized coefficients are integrated out.
        """
        is_added, is_unpenalized = ~self._shared_columns[1], ~self.penalties.any(axis=0)
        null_basis = compute_orthonormal_basis(self.null_columns[:, self.null_penalty == 0])
        is_added &= ~is_in_span(null_basis, self.columns)
        if self._is_reparameterization(is_added):
            return np.nan
        whitened = self._whiten_columns(np.column_stack([null_basis, self.columns, self.response]))
        basis = compute_orthonormal_basis(whitened[:, : null_basis.shape[1]])
        columns, residuals = whitened[:, null_basis.shape[1] : -1], whitened[:, -1]
        residuals, df = project_out(basis, residuals), self.row_count - basis.shape[1]
        added = project_out(basis, normalize_columns(columns[:, is_added & is_unpenalized]))
        fixed_basis = compute_orthonormal_basis(added, SPAN_TOLERANCE)
        basis, fixed_count = np.hstack([basis, fixed_basis]), fixed_basis.shape[1]

        is_added &= ~is_unpenalized & ~is_in_span(basis, columns)
        vectors, eigenvalues = decompose_kernel(
            project_out(basis, columns[:, is_added]), self.penalties[:, is_added]
        )
        rank = max(int(MAX_TESTED_SHARE * df) - fixed_count, 0) if has_scale else len(eigenvalues)
        vectors, eigenvalues = np.hstack([fixed_basis, vectors[:, :rank]]), eigenvalues[:rank]
        scores, df = (vectors.T @ residuals) ** 2, df - vectors.shape[1]
        if has_scale:
            residual_squares = (project_out(vectors, residuals) ** 2).sum()
            if df < 1 or not residual_squares > 1e-24 * (self.response @ self.response):
                return np.nan
            scores *= df / residual_squares
        return compute_score_pvalue(scores, eigenvalues, df if has_scale else np.inf)

    @cached_property
    def _shared_columns(self) -> tuple[Bools, Bools]:
        """(p,) and (q,): the columns that both models have, matched by random projections."""
        from scipy.spatial import KDTree  # slow to import

        probes = np.random.default_rng(0).standard_normal((len(self.response), 4))
        null, alternative = (
            normalize_columns(x).T @ probes for x in (self.null_columns, self.columns)
        )
        return KDTree(alternative).query(null)[0] < 1e-8, KDTree(null).query(alternative)[0] < 1e-8

    def _is_reparameterization(self, is_added: Bools) -> bool:
        """Whether the added columns only span those that they replace."""
        is_replaced = ~self._shared_columns[0] | (self.null_penalty == 0)
        basis = compute_orthonormal_basis(self.null_columns[:, is_replaced])
        return bool(is_in_span(basis, self.columns[:, is_added]).all())

    def _whiten_columns(self, columns: Floats) -> Floats:
        """Multiply by an inverse root of I + X S⁻¹ X', the null model's marginal covariance."""
        is_penalized = self.null_penalty > 0
        effects = self.null_columns[:, is_penalized] / np.sqrt(self.null_penalty[is_penalized])
        upper = compute_r_factor(np.vstack([effects.T, np.eye(len(effects))]))
        return np.asarray(linalg.solve_triangular(upper, columns, trans="T"))
