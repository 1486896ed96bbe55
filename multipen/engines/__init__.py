"""One engine for each kind of model. An engine connects a solver to its search, inference and risk.

`GAM.fit` and nested cross-validation get theirs from `create_engine`.
"""

from collections.abc import Callable

from multipen.arrays import Bools
from multipen.design.column_reduction import reduce_columns
from multipen.design.dataset import Dataset
from multipen.engines.engine import Engine
from multipen.engines.glm import GLMEngine
from multipen.engines.glm_proximal import GLMProximalEngine
from multipen.engines.least_squares import LeastSquaresEngine
from multipen.engines.proximal import ProximalEngine
from multipen.solvers.splits import Splits
from multipen.tuning.criteria import Criterion

__all__ = ["Engine", "create_engine"]

_FACTORIES: dict[tuple[bool, bool], Callable[..., Engine]] = {
    (True, False): LeastSquaresEngine.from_reduction,
    (True, True): ProximalEngine.from_reduction,
    (False, False): GLMEngine.from_reduction,
    (False, True): GLMProximalEngine.from_reduction,
}
"""Keyed by whether the family is least squares, and whether any term is sparse."""


def create_engine(
    dataset: Dataset, splits: Splits | None, criterion: Criterion, is_active: Bools, workers: int
) -> Engine:
    """Read the rows. `is_active` (J,) is false for a penalty whose lambda is fixed at zero."""
    factory = _FACTORIES[dataset.family.is_least_squares, bool(dataset.design.is_sparse.any())]
    return factory(reduce_columns(dataset, is_active), splits, criterion, is_active, workers)
