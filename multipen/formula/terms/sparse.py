"""Build the penalties of `lasso()`, `enet()`, `group_lasso()` and `sparse_group_lasso()`.

`grouped` builds the columns of these terms, and calls this module.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from multipen.design.term import Group
from multipen.errors import FormulaError
from multipen.formula.expressions.options import as_lambda, read_fixed_lambdas
from multipen.penalties import SparsePenalty

SPARSE_PENALTY_WEIGHTS: dict[str, tuple[tuple[float, float], ...]] = {
    "lasso": ((1.0, 0.0),),
    "enet": ((1.0, 0.0),),
    "group_lasso": ((0.0, 1.0),),
    "sparse_group_lasso": ((1.0, 0.0), (0.0, 1.0)),
}
"""For each function, the weights of the L1 norm and the L2 norm in each lambda of a group."""


def build_sparse_penalties(
    function: str,
    label: str,
    groups: Sequence[Group],
    options: Mapping[str, Any],
    response_std: float,
) -> tuple[SparsePenalty, ...]:
    """Return the penalties of the term `label`: one set per group, or one set if `shared=True`.

    `w=` is the weight of a ridge component, and `w="tune"` gives that component a separate lambda.
    The default is 1 / `response_std` for `enet()`, and otherwise 0.
    """
    components = [
        (l1, l2, 0.0) for l1, l2 in SPARSE_PENALTY_WEIGHTS[function]
    ]  # The third weight is the ridge's.
    w = options["w"]
    if isinstance(w, str):
        if w != "tune" or len(components) > 1:
            expected = "a number" if len(components) > 1 else "a number or 'tune'"
            raise FormulaError(f"{label}: w= must be {expected}, not {w!r}.")
        components.append((0.0, 0.0, 1.0))
    else:
        default = 1 / response_std if function == "enet" else 0.0
        ridge_weight = default if w is None else as_lambda(w, f"{label}: w=")
        components[-1] = (*SPARSE_PENALTY_WEIGHTS[function][-1], ridge_weight)

    suffixes = [":l1", ":l2"] if len(components) == 2 else [""]
    fixed = read_fixed_lambdas(options["lam"], len(components), label)
    group_indices: dict[str, tuple[int, ...]] = {label: tuple(range(len(groups)))}
    if not options["shared"]:
        group_indices = {group.label: (index,) for index, group in enumerate(groups)}
    return tuple(
        SparsePenalty(
            prefix + suffix,
            indices,
            fixed_lambda=value,
            pool=label + suffix,
            l1_weight=l1,
            norm_weight=l2,
            ridge_weight=ridge,
        )
        for prefix, indices in group_indices.items()
        for suffix, value, (l1, l2, ridge) in zip(suffixes, fixed, components, strict=True)
    )
