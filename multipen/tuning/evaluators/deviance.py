"""The deviance ‖y - Xθ‖² summed over K least-squares fits, each on rows given as a root."""

import numpy as np

from multipen.arrays import Floats
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.line_scans import LineScans
from multipen.solvers.solution import Solution


def compute_residuals(roots: Floats, fits: Solution) -> Floats:
    """Return y - Xθ (K, r), for `roots` (K, r, q + 1) of [X y]."""
    return roots[..., -1] - (roots[..., :-1] @ fits.coefficients[..., None])[..., 0]


def differentiate_deviance(roots: Floats, fits: Solution) -> Derivatives:
    """Return the deviance with its derivatives in log lambda."""
    errors, x = compute_residuals(roots, fits), roots[..., :-1]
    gradient, hessian = fits.differentiate_linear_form(-2 * (errors[:, None] @ x)[:, 0])
    jacobian = fits.jacobian @ x.mT
    hessian += 2 * (jacobian @ jacobian.mT).sum(axis=0)
    return Derivatives(float(np.vdot(errors, errors)), gradient, hessian)


def compute_scan_deviance(roots: Floats, lines: LineScans) -> Floats:
    """Return the deviance at each point of each line scan, (L, T)."""
    errors, projected = compute_residuals(roots, lines.origin), lines.project(roots[..., :-1])
    steps, correlations = lines.displacements, (projected @ errors[:, None, :, None]).mT
    change = np.einsum(
        "kltm,kltm->lt", steps @ (projected @ projected.mT) + 2 * correlations, steps
    )
    total: Floats = np.maximum(np.vdot(errors, errors) + change, 0)
    return total
