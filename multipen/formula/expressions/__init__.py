"""Evaluate a formula's expressions: the variables of its terms, and their constant options."""
