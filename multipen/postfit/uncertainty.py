"""Inference that depends on how the lambdas were chosen: covariances, edf and tests of terms.

Each `FitRun` creates one `FitInference`, and `FitState` caches its results.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from multipen.arguments.method import read_choice
from multipen.arrays import Bools, Floats
from multipen.engines import Engine
from multipen.engines.shared_lambda import tune_lambdas
from multipen.errors import UnsupportedError
from multipen.inference import term_tests
from multipen.inference.covariance import Covariance
from multipen.inference.final_fit import FinalFit
from multipen.inference.glm_fit import GLMFinalFit
from multipen.inference.identifiability import find_aliased_smooths
from multipen.inference.least_squares_fit import LeastSquaresFit
from multipen.inference.posterior import SmoothingPosterior
from multipen.inference.satterthwaite import estimate_coefficient_df
from multipen.inference.shrinkage import (
    find_biased_coefficients,
    find_confounded_coefficients,
    get_ridge_mask,
    should_check_confounding,
)
from multipen.threads import configure_threads
from multipen.tuning.criteria import REML, Criterion
from multipen.tuning.pooling import Pools
from multipen.tuning.tune import TuningResult

COVARIANCE_KINDS = ("bayesian", "frequentist", "unconditional")
MAX_EXPANSION_WIDTH = 6000
"""The maximum number of columns for which the dense quadratic expansion is computed."""


@dataclass(frozen=True)
class FitInference:
    """The inference for a final fit, given the criterion and the search that chose its lambdas."""

    engine: Engine
    fit: FinalFit
    tuning: TuningResult
    criterion: Criterion

    @property
    def df(self) -> float:
        """The degrees of freedom of t and F, which are infinite if the scale is known."""
        return self.fit.df_resid if self.fit.family.has_scale else np.inf

    @property
    def working_fit(self) -> FinalFit:
        """The fit itself under least squares, and otherwise that of the IRLS working model."""
        return self.fit.working_fit if isinstance(self.fit, GLMFinalFit) else self.fit

    @cached_property
    def quadratic_expansion(self) -> SmoothingPosterior | None:
        """The fit's quadratic form; None with a non-quadratic penalty or too many columns."""
        return None if self.fit.problem.convex_penalties else self._linearization

    @cached_property
    def default_covariance_kind(self) -> str:
        """The default covariance. Held-out and pooled lambdas err too much to treat as known."""
        is_held_out = self.criterion.holds_out_rows and len(self.tuning.optimum.log_lambdas) > 0
        is_supported = (
            (is_held_out or self._has_pooled_smooths)
            and self.quadratic_expansion is not None
            and not self.fit.column_reduction.group_reductions
        )
        has_variance = is_supported and self.fit.scale > 0 and self._reference_fit.fit.scale > 0
        return "unconditional" if has_variance else "bayesian"

    @cached_property
    def is_biased(self) -> Bools:
        """(p,): the coefficients with no valid test, due to shrinkage of ridge or smooth terms."""
        fit, design = self.fit, self.fit.column_reduction.full_dataset.design
        has_ridge, needs_check = get_ridge_mask(design).any(), should_check_confounding(design)
        if (
            not (has_ridge or needs_check)
            or fit.column_reduction.group_reductions
            or self._linearization is None
        ):
            return np.full(design.width, has_ridge)
        arguments = self._linearization, self.working_fit.training_root[:, -1], design, fit.scale
        is_biased = np.zeros(design.width, bool)
        if has_ridge:
            is_biased |= find_biased_coefficients(*arguments)
        if needs_check:
            is_biased |= find_confounded_coefficients(*arguments, self.df, fit.row_count)
        return is_biased

    @cached_property
    def corrected_edf(self) -> float:
        """The edf that AIC counts. Only REML gives the lambdas' uncertainty, to correct for."""
        if not self._has_correction or self.quadratic_expansion is None:
            return float(self.fit.edf.sum())
        return max(
            self.quadratic_expansion.compute_corrected_edf(*self._correction),
            float(self.fit.edf.sum()),
        )

    @cached_property
    def reml_refit(self) -> FitInference:
        """The refit by REML with the same ties and bounds; `self` if REML was used or cannot be."""
        return self if self.criterion.is_likelihood else self._refit_by_reml(self.tuning.pools)

    def compute_covariance(self, kind: str) -> Covariance:
        """Return the covariance of the coefficients. `kind` is one of `COVARIANCE_KINDS`."""
        kind, fit = read_choice("kind", kind, COVARIANCE_KINDS), self.fit
        if kind == "bayesian":
            return fit.covariance
        is_average = kind == "frequentist" and fit.final == "average"
        if self.quadratic_expansion is None or fit.column_reduction.group_reductions or is_average:
            raise UnsupportedError(
                f"The {kind} covariance needs quadratic penalties, and no group with many more "
                "columns than rows" + ", and a fit that is not an average" * is_average + "."
            )
        if kind == "frequentist":
            return Covariance((self.quadratic_expansion.frequentist_root * fit.scale**0.5,))
        if self._reference_fit is not self:
            # The second moment of the REML fit's posterior about this fit's estimate.
            difference = fit.coefficients - self._reference_fit.fit.coefficients
            return Covariance(
                (*self._reference_fit.compute_covariance(kind).added_roots, difference[:, None])
            )
        if not self._has_correction:
            return fit.covariance
        mean_root, middle = self._correction
        # Equilibrate M before taking its square root, since its diagonal varies widely in size.
        scales = np.sqrt(middle.diagonal()).clip(1e-150)
        values, vectors = np.linalg.eigh(middle / scales / scales[:, None])
        variance_root = self.quadratic_expansion.inverse_hessian @ (
            scales[:, None] * vectors * np.sqrt(values.clip(0))
        )
        return Covariance(
            (*fit.covariance.added_roots, np.hstack([mean_root, variance_root]) * fit.scale**0.5)
        )

    def compute_smooth_tests(self) -> pd.DataFrame:
        """Return each smooth's edf, reference df, statistic and p-value, or NaN if it has none.

        Tests at lambdas tuned on held-out rows reject too often, so they use the REML refit.
        An aliased smooth has a reference df of zero.
        """
        full_design, design = (
            self.fit.column_reduction.full_dataset.design,
            self.fit.column_reduction.dataset.design,
        )
        smooths = [term for term in design.terms if term.kind == "smooth"]
        if smooths and self.criterion.holds_out_rows and self.reml_refit is not self:
            return self.reml_refit.compute_smooth_tests()
        table = pd.DataFrame(np.nan, [t.label for t in smooths], ["ref_df", "statistic", "pvalue"])
        edf = pd.Series(
            np.bincount(full_design.term_indices, self.fit.edf), list(full_design.slices)
        )
        table.insert(0, "edf", edf[table.index])
        scale = self.fit.scale
        if (
            not smooths
            or self.quadratic_expansion is None
            or not scale > 0
            or self.fit.problem.is_exact_fit
        ):
            return table
        smoothing, aliased = (
            self.quadratic_expansion,
            find_aliased_smooths(self.quadratic_expansion, design),
        )
        penalty = smoothing.penalties.sum(axis=0)
        df = estimate_coefficient_df(self.fit.covariance, scale, design, penalty, self.df)
        is_penalized = penalty > 0
        is_random = np.array([t.is_random for t in design.terms])[design.term_indices]
        for term in smooths:
            columns = np.arange(design.width)[design.slices[term.label]]
            columns = columns[smoothing.is_kept[columns] > 0]
            if term.label in aliased:
                result = 0.0, np.nan, np.nan
            elif is_penalized[columns].all():
                result = term_tests.run_variance_component_test(
                    smoothing, columns, is_random & is_penalized, scale, self.df
                )
                if smoothing.penalties[:, columns].any(axis=1).sum() > 1:
                    pvalue = term_tests.compute_lambda_free_pvalue(
                        smoothing, columns, scale, df[columns].min()
                    )
                    result = *result[:2], pvalue
            else:
                result = term_tests.run_wald_type_test(smoothing, columns, scale, df[columns].min())
            table.loc[term.label, "ref_df":] = result
            if self.is_biased[full_design.slices[term.label]].any():
                table.loc[term.label, "pvalue"] = np.nan
        if self.fit.family.has_scale:
            table["statistic"] /= table["ref_df"]
        return table

    def _refit_by_reml(self, pools: Pools | None) -> FitInference:
        engine, lambda_map = self.engine.build_reml_engine(), self.tuning.lambda_map
        if engine is None:
            return self
        with configure_threads(self.fit.column_reduction.full_dataset.matrix_order):
            design, bounds = (
                self.fit.column_reduction.full_dataset.design,
                lambda_map.build_search_bounds(engine.data_bounds),
            )
            tuning = tune_lambdas(engine, design, lambda_map, bounds, pools=pools)
            return FitInference(engine, engine.fit_final(tuning, "refit"), tuning, REML)

    @cached_property
    def _reference_fit(self) -> FitInference:
        """The REML fit for the unconditional covariance; unpooled, since pooling can oversmooth."""
        return self._refit_by_reml(None) if self._has_pooled_smooths else self.reml_refit

    @property
    def _has_pooled_smooths(self) -> bool:
        pools, terms = self.tuning.pools, self.fit.column_reduction.full_dataset.design.terms
        if not pools:
            return False
        is_smooth = np.array([term.kind == "smooth" for term in terms for _ in term.penalties])
        return bool((self.tuning.lambda_map.matrix[is_smooth] @ pools.centering_matrix).any())

    @cached_property
    def _linearization(self) -> SmoothingPosterior | None:
        """The quadratic expansion of the fit; None with sparse terms or too many columns."""
        fit = self.working_fit
        if (
            not isinstance(fit, LeastSquaresFit)
            or fit.problem.dataset.design.width > MAX_EXPANSION_WIDTH
        ):
            return None
        return SmoothingPosterior.from_fit(fit)

    @property
    def _has_correction(self) -> bool:
        fit = self.fit
        is_tuned = self.criterion.is_likelihood and len(self.tuning.optimum.log_lambdas) > 0
        return is_tuned and fit.scale > 0 and not fit.problem.is_exact_fit

    @cached_property
    def _correction(self) -> tuple[Floats, Floats]:
        """L and M: uncertainty in the lambdas adds L L' + V M V to the unit-scale covariance V."""
        assert self.quadratic_expansion
        tuning, log_lambdas = self.tuning, self.tuning.optimum.log_lambdas
        is_interior = (log_lambdas > tuning.bounds.lower) & (log_lambdas < tuning.bounds.upper)
        hessian = tuning.posterior_hessian[np.ix_(is_interior, is_interior)]
        return self.quadratic_expansion.compute_correction(
            hessian, tuning.lambda_map.matrix[:, is_interior], self.fit.scale
        )
