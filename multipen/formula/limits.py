"""Limits on model size, which the term builders check before large arrays are allocated."""

from collections.abc import Sequence

from multipen.design.column_reduction import get_reduced_width, has_convex_penalty
from multipen.design.term import Term
from multipen.errors import UnsupportedError
from multipen.solvers.kernel import should_use_kernels

MAX_COEFFICIENTS = 6000
"""With p coefficients, the dense solver needs O(p²) memory and O(p³) time per tuning step."""

MAX_K = 2000
MAX_LAMBDAS = 2000
MAX_KERNEL_MODEL_ELEMENTS = 40_000_000
"""The limit on rows times columns, after column reduction, for a model solved in kernel form."""


def check_width(width: int, description: str) -> None:
    """Raise if `width` exceeds the dense solver's limit. `description` starts the message."""
    if width > MAX_COEFFICIENTS:
        raise UnsupportedError(
            f"{description} needs at least {width:,} coefficients, and the limit is "
            f"{MAX_COEFFICIENTS:,}. Use fewer terms or levels; an identifier should not be a term."
        )


def check_model_size(terms: Sequence[Term], row_count: int) -> None:
    """Raise if the model has too many lambdas or columns. Sparse terms' columns are not limited."""
    lambda_count = sum(len(term.penalties) for term in terms)
    if lambda_count > MAX_LAMBDAS:
        raise UnsupportedError(
            f"The model has {lambda_count:,} lambdas, and the limit is {MAX_LAMBDAS:,}. "
            "Use fewer groups, or shared=True."
        )
    dense_terms = [term for term in terms if term.kind != "sparse"]
    if has_convex_penalty(terms):
        if len(dense_terms) < len(terms):
            raise UnsupportedError("penalized() cannot be in one model with a sparse term.")
        check_width(sum(len(term.names) for term in terms), "The model")
    width = sum(get_reduced_width(term, row_count) for term in dense_terms)
    unpenalized_width = sum(len(term.names) for term in dense_terms if not term.penalties)
    uses_kernels = len(dense_terms) == len(terms) and should_use_kernels(
        row_count, width, lambda_count, unpenalized_width
    )
    uses_kernels &= not any(term.has_overlapping_penalties for term in terms)
    if not uses_kernels or row_count * width > MAX_KERNEL_MODEL_ELEMENTS:
        check_width(width, "The model")
