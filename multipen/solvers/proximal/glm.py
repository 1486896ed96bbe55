"""Lasso and group penalties for families other than least squares, by proximal Newton (IRLS).

Each step solves a weighted least-squares problem with `FoldSolver`, then applies step halving.
`ProximalProblem` builds these equations when it has `responses`.
"""

from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from multipen.arrays import Floats
from multipen.families.responses import Responses
from multipen.solvers.proximal.equations import FoldFit, ProximalEquations
from multipen.solvers.proximal.fold_solver import DiagonalizedBase, FoldSolver
from multipen.solvers.proximal.solution import ProximalSolution

EXACT_TOLERANCE, SEARCH_TOLERANCE = 1e-15, 1e-3
"""IRLS stops after a step whose weighted sum of squares is below this fraction of the deviance."""
MAX_STEPS = 100
CONCAVE_WEIGHT_FRACTION = 0.01
"""The fraction of its Fisher weight that a row gets where its deviance is concave."""


@dataclass
class GLMProximalEquations(ProximalEquations):
    """The row sets are unweighted, and `base_gram` holds only the base's constraint rows."""

    responses: Responses = field(kw_only=True)

    @override
    def _fit_fold(
        self,
        k: int,
        penalty: Floats,
        strengths: Floats,
        start: ProximalSolution,
        is_approximate: bool,
    ) -> FoldFit:
        rows, row_count = self.row_sets[k], self.row_counts[k]
        all_rows = rows.with_indices(np.arange(len(rows.response)))
        base_penalty = self.base_gram[k] + np.diag(row_count * penalty)
        l1, l2, ridge = row_count * strengths

        def evaluate_objective(base: Floats, theta: Floats) -> tuple[Floats, float, float]:
            """Return the linear predictor η, the deviance, and the penalized deviance."""
            active = theta.nonzero()[0]
            eta = all_rows.predict(base[None], active, theta[None, active])[0]
            terms = self.responses.differentiate_deviance(eta)
            is_valid = (terms.is_valid | (rows.multiplicities == 0)).all()
            deviance = float(rows.multiplicities @ terms.deviance) if is_valid else np.inf
            l1_norms, squares = (
                np.add.reduceat(v, self.layout.group_starts[:-1]) for v in (abs(theta), theta**2)
            )
            sparse_penalty = 2 * (l1 @ l1_norms + l2 @ np.sqrt(squares)) + ridge @ squares
            return eta, deviance, deviance + float(sparse_penalty + base @ base_penalty @ base)

        base, theta, correlations = start.base[k], start.theta[k], start.correlations[k]
        eta, deviance, objective = evaluate_objective(base, theta)
        # A start that combines fits on collinear columns can be so poor that IRLS stalls there.
        if (
            theta.any()
            and not objective <= (null := evaluate_objective(self.initial_base, 0 * theta))[2]
        ):
            base, theta, (eta, deviance, objective) = self.initial_base, 0 * theta, null
        for _ in range(MAX_STEPS):
            terms = self.responses.differentiate_deviance(eta)
            # Fisher weights for every row would often make the iteration oscillate.
            weights = np.where(
                terms.newton_weights < 0,
                CONCAVE_WEIGHT_FRACTION * terms.fisher_weights,
                terms.newton_weights,
            )
            weights = np.maximum(weights, 1e-9 * np.abs(terms.gradient) + 1e-100)
            working = replace(rows, response=eta - terms.gradient / weights, weights=weights)
            gram = self.base_gram[k] + (working.base * working.multiplicities) @ working.base.T
            diagonalized = DiagonalizedBase.from_gram(working, gram, row_count * penalty)
            solver = FoldSolver.from_layout(
                working,
                diagonalized,
                self.constant_coefficients,
                self.layout,
                row_count * strengths,
            )
            new_base, new_theta, correlations, converged = solver.minimize(
                base, theta, correlations, is_approximate
            )
            # This uses the current deviance, because a rejected trial step can have a huge one.
            tolerance = SEARCH_TOLERANCE if is_approximate else EXACT_TOLERANCE
            threshold = tolerance * deviance + 1e-24 * working.response_norm**2
            for length in 0.5 ** np.arange(30):
                trial = (
                    (1 - length) * base + length * new_base,
                    (1 - length) * theta + length * new_theta,
                )
                new_eta, deviance, new_objective = evaluate_objective(*trial)
                change = float(working.multiplicities @ (new_eta - eta) ** 2) / length**2
                is_stationary = change <= threshold < np.inf and deviance < np.inf
                if (
                    is_stationary
                    or new_objective <= objective * (1 + 1e-12) < np.inf
                    or new_objective < objective
                ):
                    break
            (base, theta), eta, objective = trial, new_eta, new_objective
            if is_stationary or length < 1e-8:
                break
        return solver, base, theta, correlations, converged and is_stationary
