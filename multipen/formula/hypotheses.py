"""Parse the linear hypotheses of `postfit.coefficients`, in the forms that statsmodels accepts."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import patsy

from multipen.arrays import Floats
from multipen.errors import ArgumentError, format_suggestion


def parse_linear_hypothesis(hypothesis: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """Return R (r, p) and q (r,) of the hypothesis Rβ = q on the p coefficients `names`.

    `hypothesis` is a string such as "a = b", a matrix R, a pair (R, q), or a Series or DataFrame
    labeled by coefficient.
    """
    if isinstance(hypothesis, pd.Series):
        hypothesis = hypothesis.to_frame().T
    if isinstance(hypothesis, pd.DataFrame):
        for name in set(hypothesis.columns) - set(names):
            raise ArgumentError(
                f"There is no coefficient {name!r}. {format_suggestion(name, names)}"
            )
        hypothesis = hypothesis.reindex(columns=list(names), fill_value=0).to_numpy(dtype=float)
    try:
        constraint = patsy.DesignInfo(list(names)).linear_constraint(hypothesis)
    except (patsy.PatsyError, ValueError) as error:
        raise ArgumentError(f"Cannot parse the hypothesis: {error}") from error
    if not constraint.coefs.any(axis=1).all():
        raise ArgumentError(
            "Each row of the hypothesis must involve a coefficient, but one row is all zeros."
        )
    return constraint.coefs, constraint.constants[:, 0]
