"""The column order, groups and penalty weights of the sparse terms, read once from the design."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from multipen.arrays import Bools, Floats, Ints
from multipen.design.design import Design
from multipen.penalties import SparsePenalty


@dataclass(frozen=True)
class GroupLayout:
    """The p columns of the sparse terms in solver order, as B consecutive groups."""

    columns: Ints
    """(p,): the index of each column in the design."""
    scale: Floats
    """(p,): the divisor that standardizes each column."""
    clip: Floats
    """(p,): the maximum absolute value of each standardized coefficient in predictions."""
    group_starts: Ints
    """(B + 1,): the first column of each group, followed by p."""
    penalty_weights: Floats
    """(3, J, B): the multipliers of λ_j ‖θ‖₁, λ_j ‖θ‖₂ and λ_j ‖θ‖² / 2 in each group."""
    is_base: Bools
    """(J,): whether each lambda penalizes the base."""

    @classmethod
    def from_design(cls, design: Design) -> Self:
        """Build the layout of the sparse terms in `design`."""
        terms = [term for term in design.terms if term.kind == "sparse"]
        groups = [group for term in terms for group in term.groups]
        root_sizes = np.sqrt([group.size for group in groups])
        weights, group_offset = np.zeros((3, len(design.penalties), len(groups))), 0
        index_by_label = {label: j for j, label in enumerate(design.lambda_labels)}
        columns, scale, clip = [], [], []
        for term in terms:
            for penalty in term.penalties:
                assert isinstance(penalty, SparsePenalty)
                indices = group_offset + np.array(penalty.groups)
                l1, l2, ridge = weights[:, index_by_label[penalty.label]]
                l1[indices], ridge[indices] = penalty.l1_weight, penalty.ridge_weight
                l2[indices] = penalty.norm_weight * root_sizes[indices]
            order = np.concatenate([group.columns for group in term.groups])
            assert term.scale is not None
            columns.append(design.slices[term.label].start + order)
            scale.append(term.scale[order])
            clip.append(np.full(len(order), term.clip))
            group_offset += len(term.groups)
        return cls(
            np.concatenate(columns),
            np.concatenate(scale),
            np.concatenate(clip),
            np.cumsum([0, *(len(group.columns) for group in groups)]),
            weights,
            np.array([not isinstance(penalty, SparsePenalty) for penalty in design.penalties]),
        )

    @cached_property
    def group_of_column(self) -> Ints:
        """(p,): the group index of each column."""
        return np.repeat(np.arange(len(self.group_starts) - 1), self.group_sizes)

    @cached_property
    def group_sizes(self) -> Ints:
        """(B,): the number of columns in each group."""
        return np.diff(self.group_starts)

    @cached_property
    def can_zero_group(self) -> Bools:
        """(J, B): whether each lambda, if large enough, sets each group to zero."""
        can_zero: Bools = self.penalty_weights[0] + self.penalty_weights[1] > 0
        return can_zero
