"""The coefficients for `GAMResults`, in the data's units: standard errors, tests and draws."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from multipen.arguments.method import is_integer, read_seed
from multipen.arrays import Floats
from multipen.errors import ArgumentError, UnsupportedError
from multipen.formula.hypotheses import parse_linear_hypothesis
from multipen.formula.limits import check_width
from multipen.inference import hypotheses
from multipen.inference.covariance import Covariance
from multipen.inference.intervals import compute_t_multiplier
from multipen.postfit.fit_state import FitState
from multipen.postfit.notes import (
    attach_notes,
    list_coefficient_notes,
    list_smooth_test_notes,
    warn_with_notes,
)


@dataclass(frozen=True)
class CoefficientInference:
    """The coefficients of one fit. Each public member implements its namesake in `GAMResults`."""

    state: FitState

    @property
    def params(self) -> pd.Series:
        """The estimates; zero for an aliased column."""
        values = self.state.design.to_data_coefficients(self.state.coefficients)
        values[self.state.is_aliased] = 0
        return self._to_series(values)

    @property
    def bse(self) -> pd.Series:
        """The standard errors, from the default covariance."""
        std_errors = np.sqrt(self._covariance.variances)
        std_errors[self.state.is_aliased | self.state.is_withheld | self.state.is_undetermined] = (
            np.nan
        )
        return attach_notes(self._to_series(std_errors), self._std_error_notes)

    @property
    def tvalues(self) -> pd.Series:
        """The estimates divided by their standard errors."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values; NaN for a coefficient with shrinkage bias."""
        pvalues = self._to_series(2 * special.stdtr(self._df.clip(max=1e15), -np.abs(self.tvalues)))
        return attach_notes(pvalues.mask(self.state.is_biased), list_coefficient_notes(self.state))

    def cov_params(self, kind: str | None) -> pd.DataFrame:
        """Return the `kind` of covariance, with NaN for coefficients that have no variance."""
        design, is_masked = self.state.design, self.state.is_withheld | self.state.is_undetermined
        check_width(design.width, "The covariance matrix")
        matrix = self.state.get_covariance(kind).map_roots(design.to_data_coefficients).matrix
        matrix[is_masked] = matrix[:, is_masked] = np.nan
        return attach_notes(pd.DataFrame(matrix, design.names, design.names), self._std_error_notes)

    def conf_int(self, alpha: float) -> pd.DataFrame:
        """Return the 1 - alpha intervals, in the columns 0 and 1."""
        df, inverse = np.unique(self._df, return_inverse=True)
        multipliers = np.array([compute_t_multiplier(alpha, value) for value in df])[inverse]
        half_width = multipliers * self.bse.mask(self.state.is_biased)
        table = pd.DataFrame({0: self.params - half_width, 1: self.params + half_width})
        return attach_notes(table, list_coefficient_notes(self.state))

    def parametric_table(self, alpha: float) -> pd.DataFrame:
        """Return the estimates, tests and intervals of the parametric coefficients."""
        interval = self.conf_int(alpha)
        columns = {
            "coef": self.params,
            "std_error": self.bse,
            "statistic": self.tvalues,
            "pvalue": self.pvalues,
            "lower": interval[0],
            "upper": interval[1],
        }
        terms = self.state.design.terms
        # The parametric terms come first in the design.
        width = sum(len(term.names) for term in terms if term.kind == "parametric")
        table = pd.DataFrame({key: values.iloc[:width] for key, values in columns.items()})
        return attach_notes(table, list_coefficient_notes(self.state, slice(width)))

    def t_test(self, hypothesis: Any) -> Any:
        """Test each row of a linear hypothesis separately."""
        return hypotheses.run_t_test(*self._evaluate_contrast(hypothesis))

    def wald_test(self, hypothesis: Any) -> Any:
        """Test the rows of a linear hypothesis jointly."""
        return hypotheses.run_wald_test(*self._evaluate_contrast(hypothesis))

    def posterior_draws(self, count: int, kind: str | None, seed: int) -> pd.DataFrame:
        """Return `count` normal draws about `params`, with the `kind` of covariance."""
        if not is_integer(count) or count < 1:
            raise ArgumentError(f"count must be a whole number, one or more, not {count!r}.")
        design, covariance = self.state.design, self.state.get_covariance(kind)
        if covariance.subtracted_roots or self.state.is_withheld.any():
            raise UnsupportedError(
                "Sparse terms, and ridge terms with many more columns than rows, have no posterior "
                "draws."
            )
        rng, roots = np.random.default_rng(read_seed(seed)), covariance.added_roots
        noise = sum(root @ rng.standard_normal((root.shape[1], count)) for root in roots)
        return self.params + pd.DataFrame(
            design.to_data_coefficients(noise).T, columns=design.names
        )

    @cached_property
    def _covariance(self) -> Covariance:
        return self.state.get_covariance(None).map_roots(self.state.design.to_data_coefficients)

    @cached_property
    def _df(self) -> Floats:
        return self.state.compute_coefficient_df()

    @property
    def _std_error_notes(self) -> list[str]:
        return list_coefficient_notes(self.state) if self.state.is_withheld.any() else []

    def _to_series(self, values: Floats) -> pd.Series:
        return pd.Series(values, self.state.design.names)

    def _evaluate_contrast(self, hypothesis: Any) -> tuple[Floats, Floats, Floats, float]:
        """Return Rβ, q, R V R' and the df of the hypothesis Rβ = q. R V R' is NaN if untestable."""
        matrix, null_values = parse_linear_hypothesis(hypothesis, self.state.design.names)
        if matrix[:, self.state.is_aliased].any():
            raise ArgumentError(
                "The hypothesis involves an aliased coefficient, so it has no test."
            )
        if matrix[:, self.state.is_undetermined].any():
            raise ArgumentError(
                "The hypothesis involves a coefficient that the training rows do not determine, "
                "so it has no test."
            )
        if matrix[:, self.state.design.is_sparse].any():
            raise ArgumentError(
                "The hypothesis involves a coefficient under a sparse penalty, which has no "
                "standard error, so it has no test."
            )
        covariance = self._covariance.transform(matrix).matrix
        is_untestable = matrix[:, self.state.is_withheld | self.state.is_biased].any(axis=1)
        if is_untestable.any():
            covariance[is_untestable] = covariance[:, is_untestable] = np.nan
            warn_with_notes(list_coefficient_notes(self.state))
        df = self._df[matrix.any(axis=0)].min(initial=self.state.df)
        return matrix @ self.params.to_numpy(), null_values, covariance, float(df)


def get_smooth_tests(state: FitState) -> pd.DataFrame:
    """Return the cached table of tests that each smooth is zero, with its notes."""
    table = state.get_table("smooth_tests", lambda: state.run.inference.compute_smooth_tests())
    return attach_notes(table, list_smooth_test_notes(state, table))
