"""Convert formula text and a data frame into a `Dataset`. Only this package imports patsy.

1. `model_inputs` validates and copies the arguments of `gam`: the data, the formula (which
   `parsing` converts to a syntax tree), and the caller's variables (captured by `scope`).
2. `terms.expanded_formula` classifies the terms as parametric, penalized or offset.
3. `row_selection` drops the unusable rows, and evaluates the `expressions` on the others.
4. `terms.assemble` builds the `Design`.

`prepare` runs steps 2 to 4, and also returns a `Preprocessor` that repeats step 3 for prediction.
`prepare_partitioned` does the same for a Dask frame, whose partitions `partition_reader` converts
one at a time.
"""
