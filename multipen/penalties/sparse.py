"""The penalties of lasso, elastic net and group lasso terms, fitted by the proximal solver."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SparsePenalty:
    """Σ_g a ‖θ_g‖₁ + b √p_g ‖θ_g‖₂ + (w / 2) ‖θ_g‖². It has one lambda.

    The sum runs over `groups`, and θ holds the coefficients of the standardized columns.
    """

    label: str
    groups: tuple[int, ...]
    """Indices into the term's groups."""
    l1_weight: float = 0.0
    """a, the weight of the lasso penalty."""
    norm_weight: float = 0.0
    """b, the weight of the group lasso penalty."""
    ridge_weight: float = 0.0
    """w, the weight of the ridge penalty."""
    fixed_lambda: float | None = None
    """The value of `lam=` in the formula, or None."""
    pool: str | None = None
    """The lambdas of penalties with the same `pool` are pooled by default."""

    @property
    def induces_sparsity(self) -> bool:
        """Whether a large enough lambda sets the coefficients exactly to zero."""
        return bool(self.l1_weight or self.norm_weight)
