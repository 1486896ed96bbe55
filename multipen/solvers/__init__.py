"""Solvers for the coefficients at fixed lambdas, and for linear systems in the penalized Hessian.

`problem` reduces a dataset for least squares. The `glm` package handles other families, and the
`proximal` package handles lasso and group penalties. The tuning criteria are the main callers.

Array shapes use these letters:

    n  rows                   p  columns of the design
    K  training sets          q  columns in solver coordinates (see `coordinates`)
    J  lambdas                u  unpenalized columns, which are the first of the q

A *root* of a set of rows is any matrix R whose Gram matrix R'R equals that of the weighted rows.
"""
