"""Spline bases, one per file. `BASES` maps each value of `bs=` to its module.

`formula/terms/` calls a module's `describe` and `place_knots`, and `design/smooth.py` its `build`.
"""

from multipen.bases import cc, cr, ps, ss, tp
from multipen.bases.basis import (
    Basis,
    BasisFunctions,
    BasisKind,
    BasisRequest,
    Orders,
    RowAverager,
    Traits,
)

BASES: dict[str, BasisKind] = {"tp": tp, "cr": cr, "cc": cc, "ps": ps, "ss": ss}

__all__ = [
    "BASES",
    "Basis",
    "BasisFunctions",
    "BasisKind",
    "BasisRequest",
    "Orders",
    "RowAverager",
    "Traits",
]
