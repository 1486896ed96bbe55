"""Fit at fixed lambdas with lasso and group penalties, together with any quadratic penalties.

The *base* is the d unpenalized and quadratically penalized columns, in the coordinates of a
`LeastSquaresProblem`. The p columns of the sparse terms are standardized and form B groups. A
column's *correlation* is its inner product x'r with the weighted residual.

`problem` reads the rows and builds the `equations`, which the criteria solve. Those call
`fold_solver` for each fold, which combines `coordinate_descent` with Newton steps.
"""
