"""Validate the response against the family and encode it as floats, for `row_selection`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multipen.arrays import Floats
from multipen.data.factor import Factor
from multipen.errors import DataError, format_names
from multipen.families import Family
from multipen.formula.expressions.covariates import as_vector


@dataclass(frozen=True)
class EncodedResponse:
    """The response as one float per row. Binomial counts are stored as proportions."""

    values: Floats
    trials: Floats | None = None
    """For `cbind(successes, failures)`, the sum of the two columns."""
    event_description: str | None = None
    """For a binomial response, a description of the event that is modeled, such as "y = 1"."""


def encode_response(value: Any, name: str, family: Family) -> EncodedResponse:
    """Encode the response `name`. A binomial one may be Boolean, a factor, or two count columns."""
    description = f"the response {name}"
    if family.is_binomial and isinstance(value, Factor):
        value = value if len(value.levels) == 2 else value.drop_unused_levels()
        if len(value.levels) != 2:
            raise DataError(
                f"Under the {family.name} family, {description} must have two levels, but it has "
                f"{format_names(value.levels)}. Write a comparison, such as "
                f"I({name} == {value.levels[-1]!r})."
            )
        return EncodedResponse(1.0 * value.codes, event_description=f"{name} = {value.levels[1]}")
    if family.is_binomial and value.ndim == 2 and value.shape[1] == 2:
        if (value < 0).any():
            raise DataError(
                f"The counts in {description} must not be negative, but the minimum is "
                f"{value.min():g}."
            )
        trials = value.sum(axis=1)
        proportions = np.divide(value[:, 0], trials, out=np.zeros(len(trials)), where=trials > 0)
        return EncodedResponse(proportions, trials, f"the first column of {name}")
    if isinstance(value, Factor) and len(value.levels) == 2:
        raise DataError(
            f"The response {name} must be numeric, but has two labels. Use family='binomial'."
        )
    values = as_vector(value, f"The response {name}")
    family.check_response(values, description)
    event = f"{name} = {True if value.dtype == bool else 1}" if family.is_binomial else None
    return EncodedResponse(values, event_description=event)
