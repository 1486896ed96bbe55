"""Evaluators: each binds a `Criterion` to one solver's fits, and computes its statistics."""
