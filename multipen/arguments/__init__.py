"""Validate the arguments of `fit()` and of the results' methods, and convert them for `tuning`."""
