"""The specification of a smooth term, as plain data.

`formula/terms/` creates it. The term builders, the plots and `r_compat` read it.
"""

from dataclasses import dataclass

from multipen.arrays import Floats
from multipen.bases import Traits

RANDOM_EFFECT_BASIS = "re"
LINEAR_BASIS = "line"
"""The basis name for a covariate with only two distinct values, whose smooth is linear."""


@dataclass(frozen=True)
class Margin:
    """One basis of a smooth. A tensor product has several."""

    keys: tuple[str, ...]
    basis: str
    is_penalized: bool
    is_centered: bool
    """Whether it sums to zero before any product is taken, as in `ti()`."""
    traits: Traits | None = None
    """None for a random effect."""
    k: int = 0
    knots: Floats | None = None
    """In the data's units."""
    is_thinned: bool = False
    """Whether the knots are a subsample of the distinct values, because there are too many."""
    level_counts: tuple[int, ...] = ()
    """For a random effect, the number of levels of each variable; 0 if it is numeric."""
    bounds: Floats | None = None
    """The minimum and the maximum of its covariates."""
    has_row_knots: bool = False
    """Whether `knots` disclose values of the data, so that `save()` omits them by default."""

    @property
    def has_constant(self) -> bool:
        """Whether it spans the constant function, so that a term needs a sum-to-zero constraint."""
        return self.traits is not None and self.traits.has_constant


@dataclass(frozen=True)
class SmoothSpec:
    """The specification of one smooth. As in mgcv, a factor `by` gives one smooth per level."""

    function: str
    """`s`, `te` or `ti`."""
    margins: tuple[Margin, ...]
    uses_point_values: bool
    """mgcv's `np`: whether a margin's coefficients are its values at evenly spaced points."""
    penalty_units: tuple[float, ...]
    """Each penalty's S, as a multiple of the S that mgcv has before it applies `S.scale`."""
    by: str | None = None
    level: int | None = None
    """The code of its level, if `by` is a factor."""
    shared_id: str | None = None
    """Its `id=`, if the basis was built from the covariates of other smooths too."""
    is_nested: bool = False
    """Whether unpenalized functions that another smooth spans were removed from it."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of the covariates, without `by`."""
        return tuple(key for margin in self.margins for key in margin.keys)

    @property
    def random_keys(self) -> tuple[str, ...]:
        """The keys of the covariates of the random effect margins."""
        return tuple(key for m in self.margins if m.basis == RANDOM_EFFECT_BASIS for key in m.keys)

    @property
    def is_random(self) -> bool:
        """Whether it is a plain random effect, not a tensor product with one."""
        return self.function == "s" and self.margins[0].basis == RANDOM_EFFECT_BASIS
