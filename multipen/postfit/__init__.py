"""`FitState`, and the functions of it that implement the methods of `GAMResults`.

- `fit_state`: the results of a fit. `fit_validation`: its errors and warnings. `uncertainty`: the
  inference that depends on how the lambdas were chosen.
- `coefficients`: estimates, tests and posterior draws. `anova`: comparison of nested fits.
  `tying_comparison`: nested cross-validation of ways to tie the lambdas.
- `prediction`, `prediction_rows`: predictions and their variances. `residuals`: the training rows.
  `dask_results` applies these to each partition of a Dask frame.
- `lambdas`, `groups`, `term_effects`: tidy frames about the lambdas and the terms.
- `decomposition`, `rates`: the cost of tuning. `diagnostics`: checks for a poor fit.
- `summary`, `report`: collections of the above. `notes`: the reasons for NaN entries.

`multipen.reporting` does all the plotting and the layout.
"""
