"""`GAMResults`, which `GAM.fit` and `load` return, and `anova`.

This module has the public signatures and their documentation. Each method passes the `FitState` to
a function in `multipen.postfit`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from multipen.arguments.keywords import validate_keywords
from multipen.engines import Engine
from multipen.errors import ArgumentError, NoRowsError
from multipen.families import Family
from multipen.formula.model_spec import ModelSpec
from multipen.inference.final_fit import FinalFit, FinalMode
from multipen.postfit import decomposition, diagnostics, groups, lambdas, prediction, rates, report
from multipen.postfit.anova import compare_nested_fits
from multipen.postfit.coefficients import CoefficientInference, get_smooth_tests
from multipen.postfit.diagnostics import Check
from multipen.postfit.fit_state import NO_ROWS_MESSAGE, FitState, ModelData
from multipen.postfit.prediction import Prediction
from multipen.postfit.residuals import Residuals
from multipen.postfit.summary import get_summary
from multipen.postfit.term_effects import TermEffects
from multipen.reporting import diagnostic_plots, plots
from multipen.reporting.cross_checks import CrossCheck
from multipen.reporting.summary import Summary
from multipen.solvers.splits import Splits
from multipen.storage import saving
from multipen.tuning.tune import TuningResult


@dataclass(frozen=True, eq=False, repr=False)
class GAMResults[Model = Any]:
    """A tuned and fitted model, from `GAM.fit` or `load`.

    Attributes have statsmodels' names where it has one, and are labelled pandas objects. Standard
    errors come from the default covariance of `cov_params`. Where a test or an interval would not
    keep its level it is NaN, and the table's `attrs["notes"]` gives the reason.

    Results that were saved without their data can predict new rows and show their tables. Whatever
    needs the fitted rows then raises `NoRowsError`, and `has_rows` is false.
    """

    state: FitState
    """The state of the fit. This is internal, and may change between releases."""
    # `GAM` imports this module, so its type is a parameter: `fit` returns `GAMResults[GAM]`.
    _model: Model | Callable[[ModelData], Model]
    """The model or, for loaded results, a function that builds it once the rows are refitted."""

    def __repr__(self) -> str:
        return f"<GAMResults {self.formula}; {self.criterion}, edf {self.edf_total:.2f}>"

    @property
    def has_rows(self) -> bool:
        """Whether the training rows are in memory, unlike a Dask frame's or most saved files'."""
        return self.state.has_rows

    @property
    def model(self) -> Model:
        """The `GAM` that was fitted, with the rows of any validation frame.

        Without the rows it has only `formula`, `family`, `knots` and `penalties`.
        """
        if self.state.has_run:
            return self._fitted_model
        return cast(Model, _ModelWithoutRows(self.state.model_spec))

    @property
    def formula(self) -> str:
        """The formula's text."""
        return self.state.model_spec.formula

    @property
    def criterion(self) -> str:
        """The tuning criterion, one of `"reml"`, `"gcv"`, `"loo"`, `"cv"` or `"holdout"`."""
        return self.state.criterion

    @property
    def seed(self) -> int:
        """The seed that `fit` was given."""
        return self.state.seed

    @property
    def warnings(self) -> list[str]:
        """The warnings issued while the model was built and fitted."""
        return list(self.state.warnings)

    @property
    def versions(self) -> dict[str, str]:
        """The versions of the software that made the fit."""
        return dict(self.state.versions)

    @property
    def engine(self) -> Engine:
        """The solver's state. This is internal, and may change between releases."""
        return self.state.run.engine

    @property
    def tuning(self) -> TuningResult:
        """The search's state. This is internal, and may change between releases."""
        return self.state.run.tuning

    @property
    def final_fit(self) -> FinalFit:
        """The final fit's state. This is internal, and may change between releases."""
        return self.state.run.final_fit

    @property
    def final(self) -> FinalMode:
        """The kind of final fit, one of `"refit"`, `"average"` and `"train"`."""
        return self.state.final

    @property
    def family(self) -> Family:
        """The family. An estimated `theta` or `power` is filled in."""
        return self.state.family

    @property
    def splits(self) -> Splits | None:
        """The splits of a holdout or CV, or else None.

        Their `held_out` has an array for each fold, of indices into the rows used.
        """
        return self.state.splits

    # Lambdas

    @property
    def lambdas(self) -> pd.Series:
        """Every lambda, by its label."""
        return pd.Series(
            self.state.lambdas, self.state.design.lambda_labels, name="lambda", copy=True
        )

    @property
    def criterion_value(self) -> float:
        """The criterion at `lambdas`. A held-out loss that they were tuned on is optimistic."""
        return self.state.criterion_value

    @property
    def converged(self) -> bool:
        """Whether tuning ended at a minimum within the bounds, and the final fit converged."""
        return self.state.converged

    @property
    def bounds(self) -> pd.DataFrame:
        """The range that each lambda was tuned over, in the columns `lower` and `upper`."""
        return lambdas.get_bounds(self.state)

    @property
    def trace(self) -> pd.DataFrame:
        """The search's steps, with `run`, `origin`, `criterion`, `steepness` and the lambdas."""
        return lambdas.get_trace(self.state)

    @validate_keywords
    def lambda_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the lambdas.

        Parameters
        ----------
        alpha
            The intervals cover about 1 - alpha under REML. Under the other criteria they only show
            how flat the loss is.

        Returns
        -------
        pandas.DataFrame
            By label: `lambda`, its interval from `lower` to `upper`, the `edf` of its columns,
            their `nonzeros` if any term is sparse, and the flags `tied`, `fixed`, `pooled` and
            `at_bound`.
        """
        return lambdas.get_lambda_table(self.state, alpha)

    @validate_keywords
    def objective(self, log_lambdas: Any, hessian: bool = False) -> tuple[Any, ...]:
        """Evaluate the criterion at other lambdas, as another optimiser would.

        Parameters
        ----------
        log_lambdas
            Natural logs of all the lambdas, as in `np.log(results.lambdas)`, or of only the free
            ones, with one value for each tie.
        hessian
            Whether to return the Hessian too. A model with sparse terms has none.

        Returns
        -------
        tuple
            The value, its gradient with respect to `log_lambdas`, and the Hessian if requested. The
            value is infinite where the criterion is undefined.
        """
        return lambdas.evaluate_objective(self.state, log_lambdas, hessian)

    @property
    def spread(self) -> float | None:
        """The fitted standard deviation of the log lambdas, or None if they were not pooled."""
        return self.state.pooling_spread

    # Grouped terms

    def group_table(self) -> pd.DataFrame:
        """Tabulate the groups of terms such as `ridge()` and `lasso()`.

        Returns
        -------
        pandas.DataFrame
            By group: its `lambda`, any `lambda_2`, its `size`, `nonzeros` and `edf`, and
            `loss_rise`. That is how much the held-out loss rises (leave-one-out's, after REML or
            GCV) when the model is refitted without the group, at the same lambdas.
        """
        return groups.get_group_table(self.state)

    def coefficient_table(self) -> pd.DataFrame:
        """Tabulate the coefficients of terms such as `ridge()` and `lasso()`.

        Returns
        -------
        pandas.DataFrame
            By column: its `group`, its `coef` in the data's units, and `standardized`, which is
            that times the column's standard deviation.
        """
        return groups.build_coefficient_table(self.state)

    @validate_keywords
    def path(self, multipliers: Any = None) -> groups.Path:
        """Refit with all the grouped terms' lambdas scaled by a common multiplier.

        Parameters
        ----------
        multipliers
            Positive numbers, of which 1 is the tuned fit. The default is 31 of them, from 32 down
            to 0.18 if any term is sparse, and otherwise from 1,000 down to 0.01.

        Returns
        -------
        Path
            The coefficients and the criterion at each multiplier.
        """
        return groups.compute_path(self.state, multipliers)

    @validate_keywords
    def plot_coefficients(self, ax: Any = None) -> Any:
        """Draw the standardised coefficients of `coefficient_table` as stems, group by group.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on. The default is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plots.plot_coefficient_stems(self.coefficient_table(), ax)

    @validate_keywords
    def plot_path(self, multipliers: Any = None) -> Any:
        """Draw the grouped terms' coefficients and the criterion along `path`.

        Parameters
        ----------
        multipliers
            As for `path`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self.path(multipliers).plot()

    # The cost of tuning

    @validate_keywords
    def error_decomposition(
        self,
        truth: Any = None,
        *,
        alpha: float | None = None,
        method: str | None = None,
        draws: int | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Split the error into noise, the oracle's risk and the cost of tuning.

        The oracle chooses the lambdas that come closest to the true mean.

        Parameters
        ----------
        truth
            The true mean: a value for each row, a column's name, or a function of the data. With
            it the table is exact, and takes no other argument. Without it the table is estimated,
            from posterior samples of the true mean.
        alpha
            The intervals cover 1 - alpha, by default 90%.
        method
            `"simulation"` tunes an oracle for each sample. `"scan"` approximates that, for about
            the cost of one fit. The default, `"auto"`, simulates unless the model is large.
        draws, seed
            The number of posterior samples (80), and their seed (0).

        Returns
        -------
        pandas.DataFrame
            The columns `estimate`, `lower` and `upper`, for `noise`, `oracle_risk`, `tuning_cost`
            and `selected_risk`. A holdout or CV adds `optimism` and `validation_loss`. If the fit
            is linear in y, the exact table also splits the oracle's risk into bias, variance and
            their cross term. `attrs["method"]` says how the table was made.
        """
        return decomposition.decompose_error(
            self.state, truth, alpha=alpha, method=method, draws=draws, seed=seed
        )

    @validate_keywords
    def plot_errors(self, truth: Any = None, ax: Any = None) -> Any:
        """Draw the parts of `error_decomposition` that tuning can change, with their intervals.

        Parameters
        ----------
        truth
            As for `error_decomposition`.
        ax
            The matplotlib axes to draw on. The default is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plots.plot_error_decomposition(
            self.error_decomposition(truth), self.family.is_least_squares, ax
        )

    @validate_keywords
    def oracle_rates(self, bounds: Any = None) -> pd.DataFrame:
        """Evaluate Theorems 1 and 2 of Feng and Simon, and how many lambdas are affordable.

        These are rates with an unknown constant, never guaranteed bounds.

        Parameters
        ----------
        bounds
            The range of the lambdas, in a form that `GAM.fit` takes. The default is the fit's own.

        Returns
        -------
        pandas.DataFrame
            The `value` and the `meaning` of each quantity. The last three are `theorem_1`,
            `theorem_2` and `affordable_lambdas`.
        """
        return rates.build_rates_table(self.state, bounds)

    @validate_keywords
    def lipschitz(self, bounds: Any = None, per_row: bool = False) -> pd.DataFrame:
        """Bound the fit's sensitivity to the free lambdas, by Feng and Simon's Lemmas 1 to 3.

        Parameters
        ----------
        bounds
            The range of the lambdas, in a form that `GAM.fit` takes. The default is the fit's own.
        per_row
            Whether to give Lemma 1's factor C(x) at each held-out row, or at each fitted row if
            none was held out.

        Returns
        -------
        pandas.DataFrame
            By lemma or by row: the `bound`, the paper's formula `as_printed`, and `local_slope`,
            the true value at the tuned lambdas. The lemmas also get the minimum curvature `m`,
            and `lambda_min`.
        """
        return rates.build_lipschitz_table(self.state, bounds, per_row)

    # Coefficients

    @property
    def params(self) -> pd.Series:
        """The coefficients. Those of parametric and grouped terms are in the data's units."""
        return self._coefficients.params

    @validate_keywords
    def cov_params(self, kind: str | None = None) -> pd.DataFrame:
        """Return the covariance of the coefficients.

        Parameters
        ----------
        kind
            `"bayesian"` (mgcv's `Vp`), `"frequentist"` (`Ve`), or `"unconditional"` (`Vc`), which
            allows for the uncertainty in the lambdas. The last two need quadratic penalties. The
            default is `"unconditional"` after CV, a holdout, leave-one-out or the pooling of
            smooths, where it exists, and otherwise `"bayesian"`.

        Returns
        -------
        pandas.DataFrame
            Labelled like `params` both ways. It is NaN if the model has a sparse term.
        """
        return self._coefficients.cov_params(kind)

    @property
    def bse(self) -> pd.Series:
        """The standard errors; NaN for an aliased coefficient, or with any sparse term."""
        return self._coefficients.bse

    @property
    def tvalues(self) -> pd.Series:
        """The coefficients divided by their standard errors."""
        return self._coefficients.tvalues

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values of `tvalues`, by t on `df_resid`, or normal if the scale is known.

        A contrast between the groups of a random effect has Satterthwaite's degrees of freedom.
        """
        return self._coefficients.pvalues

    @validate_keywords
    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return an interval for each coefficient.

        Parameters
        ----------
        alpha
            The intervals cover 1 - alpha.

        Returns
        -------
        pandas.DataFrame
            The lower and upper limits, in the columns 0 and 1 as in statsmodels.
        """
        return self._coefficients.conf_int(alpha)

    @validate_keywords
    def parametric_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the parametric coefficients.

        Parameters
        ----------
        alpha
            The intervals cover 1 - alpha.

        Returns
        -------
        pandas.DataFrame
            The columns `coef`, `std_error`, `statistic`, `pvalue`, `lower` and `upper`.
        """
        return self._coefficients.parametric_table(alpha)

    @validate_keywords
    def t_test(self, hypothesis: Any) -> Any:
        """Test each row of the linear hypothesis Rβ = q separately.

        Parameters
        ----------
        hypothesis
            Text such as `"a = b, c = 0"`, the matrix R (with q zero), or the pair (R, q). A Series
            or a frame for R is matched to `params` by its labels.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            A t test for each row, or a z test if the scale is known.
        """
        return self._coefficients.t_test(hypothesis)

    @validate_keywords
    def wald_test(self, hypothesis: Any) -> Any:
        """Test all the rows of the linear hypothesis Rβ = q jointly.

        Parameters
        ----------
        hypothesis
            As for `t_test`.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            An F test, or a chi-square test if the scale is known.
        """
        return self._coefficients.wald_test(hypothesis)

    def smooth_tests(self) -> pd.DataFrame:
        """Test that each smooth is zero.

        After tuning on held-out rows, the whole table, `edf` included, describes a REML refit.

        Returns
        -------
        pandas.DataFrame
            By smooth: `edf`, `ref_df`, `statistic` and `pvalue`. The statistic is F, or chi-square
            if the scale is known. `attrs["notes"]` gives the reason for any NaN.
        """
        return get_smooth_tests(self.state)

    @validate_keywords
    def posterior_draws(
        self, count: int = 1000, *, kind: str | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """Draw coefficients from a normal distribution about `params`.

        Sparse terms, and ridge terms with many more columns than rows, raise `UnsupportedError`.

        Parameters
        ----------
        count
            How many draws to make.
        kind
            The covariance, as for `cov_params`.
        seed
            Seeds the draws.

        Returns
        -------
        pandas.DataFrame
            A row for each draw, and a column for each coefficient.
        """
        return self._coefficients.posterior_draws(count, kind, seed)

    # Terms

    @validate_keywords
    def term_frame(
        self,
        term: str,
        alpha: float = 0.05,
        points: int | None = None,
        simultaneous: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Evaluate a term's effect over a grid, on the scale of the link.

        Parameters
        ----------
        term
            Its label. `"s(x)"` stacks the levels of `s(x, by=g)`. A grouped term or a matrix has no
            grid, and gets a row for each coefficient.
        alpha
            The band covers 1 - alpha.
        points
            How many values each numeric covariate takes: 100 on a curve, and 40 on a surface.
        simultaneous
            Whether the band covers the whole grid at once, not each point by itself.
        seed
            Seeds the posterior draws for a simultaneous band.

        Returns
        -------
        pandas.DataFrame
            The term's covariates, then `effect`, `std_error`, and the band's `lower` and `upper`.
        """
        return TermEffects(
            self.state, self._residuals, alpha, simultaneous, seed
        ).build_effect_frame(term, points)

    @validate_keywords
    def derivatives(
        self,
        term: str,
        order: int = 1,
        alpha: float = 0.05,
        points: int | None = None,
        simultaneous: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Differentiate a smooth of one covariate over a grid.

        Parameters
        ----------
        term
            Its label.
        order
            1 or 2.
        alpha, points, simultaneous, seed
            As for `term_frame`.

        Returns
        -------
        pandas.DataFrame
            The covariate, then `derivative`, `std_error`, `lower` and `upper`. The derivative is
            per unit of the covariate as the formula writes it, and per day for dates.
        """
        return TermEffects(
            self.state, self._residuals, alpha, simultaneous, seed
        ).build_derivative_frame(term, order, points)

    @validate_keywords
    def partial_residuals(self, term: str) -> pd.DataFrame:
        """Return a term's effect at the rows used, with and without the working residual.

        Parameters
        ----------
        term
            Its label. The smooth of one level of a `by=` factor gets that level's rows.

        Returns
        -------
        pandas.DataFrame
            The term's covariates, then `effect` and `partial_residual`, with the data's index.
        """
        return TermEffects(self.state, self._residuals).compute_partial_residuals(term)

    @validate_keywords
    def plot(
        self,
        terms: Any = None,
        residuals: bool = False,
        rug: bool = True,
        alpha: float = 0.05,
        simultaneous: bool = False,
    ) -> Any:
        """Draw each term's `term_frame` in a panel.

        Parameters
        ----------
        terms
            A label, or a list of up to 60. The default is every term but the intercept.
        residuals
            Whether to add the partial residuals to curves and to factors.
        rug
            Whether to mark where the data lie, if the results have their rows.
        alpha, simultaneous
            As for `term_frame`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return TermEffects(self.state, self._residuals, alpha, simultaneous).plot(
            terms, residuals, rug
        )

    # Diagnostics

    @validate_keywords
    def check(self, seed: int = 0) -> Check:
        """Check convergence, whether each smooth's k is large enough, and concurvity.

        Parameters
        ----------
        seed
            Seeds the permutation tests of k.

        Returns
        -------
        Check
            It prints its findings, and its `plot` shows the residuals.
        """
        return diagnostics.compute_diagnostics(self.state, seed)

    @validate_keywords
    def tuning_profiles(self, labels: Any = None) -> pd.DataFrame:
        """Evaluate the criterion as each lambda varies alone, with any that are tied to it.

        Parameters
        ----------
        labels
            A free lambda's label, or a list of them. The default is the first 12.

        Returns
        -------
        pandas.DataFrame
            A row for each point, with the columns `label`, `lambda` and `criterion`.
        """
        return lambdas.get_tuning_profiles(self.state, labels)

    @validate_keywords
    def plot_tuning(self, labels: Any = None) -> Any:
        """Draw the criterion along each lambda, and at each step of `trace`.

        Parameters
        ----------
        labels
            As for `tuning_profiles`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return diagnostic_plots.plot_tuning_profiles(
            self.tuning_profiles(labels), self.lambdas, self.trace, self.criterion
        )

    # The fit

    @property
    def edf(self) -> pd.Series:
        """Each term's effective degrees of freedom. They sum to `edf_total`."""
        return self.state.term_edf

    @property
    def edf_total(self) -> float:
        """The model's effective degrees of freedom."""
        return self.state.edf_total

    @property
    def edf_corrected(self) -> float:
        """The edf that `aic` counts. After REML it allows for having estimated the lambdas."""
        return self.state.edf_corrected

    @property
    def nobs(self) -> int:
        """The number of rows fitted. With `final="train"`, those are the training rows."""
        return self.state.nobs

    @property
    def df_resid(self) -> float:
        """`nobs` minus `edf_total`."""
        return self.nobs - self.edf_total

    @property
    def deviance(self) -> float:
        """The weighted deviance of the `nobs` rows. If Gaussian, their residual sum of squares."""
        return self.state.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance of the intercept and offset alone."""
        return self.state.null_deviance

    @property
    def deviance_explained(self) -> float:
        """The fraction of `null_deviance` that the terms explain; NaN for a constant response."""
        return self.state.deviance_explained

    @property
    def scale(self) -> float:
        """The dispersion. If Gaussian, the noise variance at unit weight."""
        return self.state.scale

    @property
    def llf(self) -> float:
        """The log likelihood of the `nobs` rows."""
        return self.state.llf

    @property
    def aic(self) -> float:
        """-2 `llf` plus twice `edf_corrected`, any scale, and any parameter of the family."""
        return self.state.aic

    @property
    def bic(self) -> float:
        """As `aic`, with log `nobs` in place of 2."""
        return -2 * self.llf + float(np.log(self.nobs)) * self.state.parameter_count

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of every row used, with its offset."""
        return self._residuals.get_series("fittedvalues")

    @property
    def resid_response(self) -> pd.Series:
        """The response minus the fitted mean."""
        return self._residuals.get_series("resid_response")

    resid = resid_response
    """The same as `resid_response`."""

    @property
    def resid_pearson(self) -> pd.Series:
        """The response residuals divided by their standard deviations at unit scale."""
        return self._residuals.get_series("resid_pearson")

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed square roots of the rows' deviances."""
        return self._residuals.get_series("resid_deviance")

    @property
    def resid_anscombe(self) -> pd.Series:
        """The residuals on the scale where the family is least skewed, with unit variance."""
        return self._residuals.get_series("resid_anscombe") / math.sqrt(self.scale)

    @property
    def resid_working(self) -> pd.Series:
        """The response residuals on the scale of the link."""
        return self._residuals.get_series("resid_working")

    @validate_keywords
    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the fit, with tables of the coefficients, the lambdas and the tuning cost.

        Parameters
        ----------
        alpha
            The intervals of the coefficients and of the lambdas cover 1 - alpha.

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and exports to LaTeX and CSV.
        """
        return get_summary(self.state, alpha)

    @validate_keywords
    def report(
        self, path: str | PathLike[str], checks: CrossCheck | Sequence[CrossCheck] | None = None
    ) -> Path:
        """Write the summary, plots, warnings and versions as one self-contained HTML page.

        Parameters
        ----------
        path
            The file to write or replace.
        checks
            A report from one of the checks in `r_compat`, or a list of them, to show as well.

        Returns
        -------
        pathlib.Path
            The page's absolute path.
        """
        return report.write_report(self.state, path, checks)

    @validate_keywords
    def save(self, path: str | PathLike[str], data: bool = False) -> None:
        """Write a file that `load` reads, in this release or any later one.

        Parameters
        ----------
        path
            The file to write. An existing file is replaced atomically.
        data
            Whether to include the rows used, of the columns that the model reads. Predictions,
            tables and plots of terms do not need them. Residuals and checks do.
        """
        saving.save_fit(self.state, path, data)

    # Prediction

    @validate_keywords
    def predict(
        self,
        new: Any = None,
        which: str = "mean",
        exclude: Any = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> Any:
        """Predict new rows, or the rows used.

        Parameters
        ----------
        new
            Data with the model's columns, in a form that `gam` takes. A model from
            `GAM.from_arrays` also takes a matrix. The default is the rows used.
        which
            `"mean"` for the scale of the response, `"linear"` for that of the link, or `"terms"`
            for each term's contribution to the linear predictor, without the intercept and offset.
        exclude
            A term's label, or a list of them, to set to zero. `new` need not have their columns.
        offset, exposure
            A number, a column's name or a value for each row, in place of `gam`'s argument. Each
            is needed for new rows if that was not a column's name. A formula's `offset()` is
            always read from `new`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            Indexed like `new`, with a column for each term if `which="terms"`. A row with a
            missing value gets NaN. For a Dask frame it is a lazy Dask collection.
        """
        return prediction.predict(self.state, new, which, exclude, offset, exposure)

    @validate_keywords
    def get_prediction(
        self,
        new: Any = None,
        exclude: Any = None,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        kind: str | None = None,
    ) -> Prediction:
        """Predict means, with their standard errors and intervals.

        Parameters
        ----------
        new, exclude, offset, exposure
            As for `predict`.
        weights
            The weights of the new observations, which their intervals depend on. If the model has
            weights, the default is the same column of `new`; failing that, those intervals are NaN.
        kind
            The covariance, as for `cov_params`.

        Returns
        -------
        Prediction
            Its `summary_frame` has everything in one table.
        """
        return prediction.get_prediction(self.state, new, exclude, offset, exposure, weights, kind)

    @cached_property
    def _fitted_model(self) -> Model:
        model = self._model
        return model(self.state.run.model) if callable(model) else model

    @cached_property
    def _coefficients(self) -> CoefficientInference:
        return CoefficientInference(self.state)

    @cached_property
    def _residuals(self) -> Residuals:
        return Residuals(self.state)


@dataclass(frozen=True, repr=False)
class _ModelWithoutRows:
    """The substitute for the `GAM` of results that were saved without their data."""

    spec: ModelSpec

    def __getattr__(self, name: str) -> Any:
        if name in ("formula", "family", "knots", "penalties"):
            return getattr(self.spec, name)
        raise NoRowsError(NO_ROWS_MESSAGE)


def anova(*fits: GAMResults) -> pd.DataFrame:
    """Compare nested models, each against the one before.

    Unpenalised models get the classical analysis of deviance. With penalties, the p-value is that
    of a score test of the added columns, at the smaller model's REML fit. Models that are not
    nested get NaN and a warning.

    Parameters
    ----------
    *fits
        Two or more results, with the same rows, response, weights and family. Their penalties must
        be quadratic, and each must have `final="refit"`.

    Returns
    -------
    pandas.DataFrame
        By formula: `df_resid`, `deviance`, their decreases `df` and `drop` from the previous row,
        the `statistic` and its `pvalue`. The statistic is F, or chi-square if the scale is known.
        With penalties it only describes the two fits: the p-value does not come from it.
    """
    if len(fits) < 2 or not all(isinstance(fit, GAMResults) for fit in fits):
        raise ArgumentError(
            "anova takes the results of two or more fits, not "
            f"({', '.join(type(fit).__name__ for fit in fits)}). For one, see smooth_tests()."
        )
    return compare_nested_fits([fit.state for fit in fits])
