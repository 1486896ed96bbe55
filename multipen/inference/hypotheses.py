"""Wald tests of Rβ = q, returned in statsmodels' `ContrastResults`.

Each takes the estimate Rβ (r,), q (r,), and the covariance R V R' (r, r).
"""

from typing import Any

import numpy as np

from multipen.arrays import Floats


def run_t_test(effect: Floats, null_value: Floats, covariance: Floats, df: float) -> Any:
    """Test each row of R separately."""
    std_errors = np.sqrt(covariance.diagonal())
    if df == np.inf:
        return _build_results(
            effect=effect,
            statistic=(effect - null_value) / std_errors,
            sd=std_errors,
            distribution="norm",
        )
    return _build_results(
        effect=effect, t=(effect - null_value) / std_errors, sd=std_errors, df_denom=df
    )


def run_wald_test(effect: Floats, null_value: Floats, covariance: Floats, df: float) -> Any:
    """Test the rows of R jointly. Linearly dependent rows add no degrees of freedom."""
    std_errors = np.sqrt(covariance.diagonal())
    if not (std_errors > 0).all():
        return _build_results(F=np.nan, df_num=len(effect), df_denom=df)
    z = (effect - null_value) / std_errors
    solution, _, rank, _ = np.linalg.lstsq(
        covariance / np.outer(std_errors, std_errors), z, rcond=1e-12
    )
    if df == np.inf:
        return _build_results(
            statistic=float(z @ solution),
            df_denom=int(rank),
            distribution="chi2",
            dist_args=(int(rank),),
        )
    return _build_results(F=float(z @ solution / rank), df_num=int(rank), df_denom=df)


def _build_results(**fields: Any) -> Any:
    from statsmodels.stats.contrast import ContrastResults  # slow to import

    return ContrastResults(**fields)
