"""Penalties on a term's coefficients, one kind per file. Each `Term` holds its penalties."""

from multipen.penalties.convex import ConvexPenalty, Penalty
from multipen.penalties.quadratic import QuadraticPenalty, diagonalize_penalty
from multipen.penalties.sparse import SparsePenalty

AnyPenalty = QuadraticPenalty | SparsePenalty

__all__ = [
    "AnyPenalty",
    "ConvexPenalty",
    "Penalty",
    "QuadraticPenalty",
    "SparsePenalty",
    "diagonalize_penalty",
]
