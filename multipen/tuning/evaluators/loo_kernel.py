"""The leave-one-out loss of a fit in kernel form, for `LeaveOneOutDeviance`.

There 1 - h_i is a diagonal entry of P = Z V⁻¹ Z', and the residuals are Py. Neither involves
cancellation, so their ratio stays accurate even when the fit nearly interpolates.
"""

import numpy as np

from multipen.arrays import Bools
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.kernel import KernelSolution, compute_pairwise_traces


def compute_kernel_loss(fits: KernelSolution, is_included: Bools) -> Derivatives:
    """Return Σ (e_i / (1 - h_i))² over the rows where `is_included`, which excludes singletons."""
    z = fits.equations.rotation[is_included]
    solved_kernels, residuals = fits.solved_kernels, fits.residuals[0]
    solved = fits.residual_maker[0] @ z.T  # (d, n)
    complements = np.einsum("id,di->i", z, solved)
    errors = z @ residuals / complements

    residual_jacobian = solved_kernels @ residuals
    solved_jacobian = solved_kernels @ solved
    complement_jacobian = np.einsum("id,jdi->ji", z, solved_jacobian)
    error_jacobian = (residual_jacobian @ z.T - errors * complement_jacobian) / complements
    gradient = 2 * error_jacobian @ errors

    # With A_j = V⁻¹K_j, the second derivative of V⁻¹ is (A_j A_k + A_k A_j - δ_jk A_j) V⁻¹.
    weights = errors / complements
    cross = (weights @ z @ solved_kernels) @ residual_jacobian.T
    cross -= compute_pairwise_traces(solved_kernels.mT @ (z.T * weights * errors), solved_jacobian)
    cross -= (error_jacobian * weights) @ complement_jacobian.T
    hessian = 2 * (error_jacobian @ error_jacobian.T + cross + cross.T) - np.diag(gradient)
    return Derivatives(float(errors @ errors), gradient, hessian)
