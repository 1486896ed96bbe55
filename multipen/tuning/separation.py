"""A measure of how far the penalised terms of a fit separate the responses.

REML, GCV and leave-one-out all use a quadratic expansion of the deviance, in which a row
fitted at a boundary (a mean of 0 or 1) has no weight. As a fit separates, the expansion fails and
these criteria decrease, although the fit predicts worse. The failure is measurable: shift each
row's linear predictor by one posterior standard deviation, away from its response, and compare the
increase in its deviance with the quadratic term. `GLMSearch` checks each optimum in this way.
"""

import numpy as np

from multipen.arrays import Floats
from multipen.families.responses import Responses
from multipen.solvers.glm.evaluation_point import EvaluationPoint
from multipen.solvers.glm.newton import GLMFit

SEPARATION_THRESHOLD = 3.0
"""Above this, the search seeks another minimum. On binary data, most minima that predict well
measure below 2, and completely separated ones above 50."""
MIN_VARIANCE = 4.0
"""The expansion is adequate for a row whose linear predictor has a smaller posterior variance."""
MIN_ROW_ERROR, MAX_ROW_ERROR = 1.0, 20.0
"""Only the part of a row's error between these counts, so that neither many small errors nor one
outlier in a covariate exceed the threshold."""
MIN_EDF = 10.0
"""The lower limit of the divisor, for the same purpose."""


def measure_separation(fit: GLMFit) -> float:
    """Return the expansion's error in the deviance, divided by the edf.

    A row whose variance comes from the unpenalised columns, such as one in a factor level with no
    events, is excluded: no lambda changes it.
    """
    responses, point = fit.training_set.training_rows.responses, fit.expansion.point
    if not responses.family.has_boundary:
        return 0.0
    scale = _estimate_scale(responses, fit.expansion.deviance)

    def compute_errors(partition: EvaluationPoint) -> Floats:
        leverages, response = (
            partition.get_leverages(fit.solution),
            partition.training_rows.responses.response,
        )
        errors = np.zeros(len(response))
        rows = np.flatnonzero(scale * leverages > MIN_VARIANCE)
        rows = rows[(response[rows] == 0) | (response[rows] == responses.family.max_mean)]
        if len(rows):
            terms, variance = partition.row_terms, scale * leverages[rows]
            shift = np.copysign(np.sqrt(variance), terms.gradient[rows])
            shifted = partition.training_rows.responses.select_rows(rows).differentiate_deviance(
                partition.linear_predictor[rows] + shift
            )
            expected = 2 * terms.gradient[rows] * shift + terms.newton_weights[rows] * variance
            errors[rows] = (shifted.deviance - terms.deviance[rows] - expected) / (2 * scale)
        return np.asarray(errors.clip(MIN_ROW_ERROR, MAX_ROW_ERROR) - MIN_ROW_ERROR)

    if not point.map_reduce(lambda partition: compute_errors(partition).sum()):
        return 0.0
    null_dimension = fit.training_set.problem.null_dimension
    values, vectors = np.linalg.eigh(
        fit.expansion.equations.gram[0, :null_dimension, :null_dimension]
    )
    root = vectors / np.sqrt(np.abs(values))

    def sum_penalized_errors(partition: EvaluationPoint) -> float:
        is_penalized = partition.model_matrix.compute_unpenalized_leverages(
            root
        ) < 0.99 * partition.get_leverages(fit.solution)
        return float(compute_errors(partition) @ is_penalized)

    return point.map_reduce(sum_penalized_errors) / max(float(fit.solution.edf.sum()), MIN_EDF)


def _estimate_scale(responses: Responses, deviance: float) -> float:
    """Return the mean deviance, if the family has a scale.

    That tends to zero under separation, so a quasi family's scale is at least its smallest event
    count, which is 1 for unweighted binary data.
    """
    if not responses.family.has_scale:
        return 1.0
    scale = deviance / responses.row_count
    if responses.family.has_likelihood:
        return scale

    def find_smallest_count(partition: Responses) -> float:
        return float(
            (partition.weights * partition.response).min(
                where=partition.response > 0, initial=np.inf
            )
        )

    smallest_count = responses.map_reduce(find_smallest_count, min)
    return max(scale, smallest_count) if smallest_count < np.inf else 1.0
