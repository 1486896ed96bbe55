"""Simulated responses for every family, and a SciPy reference fit independent of the solver."""

import numpy as np
from scipy import optimize, special

import multipen as mp
from multipen.families.links import LINKS
from tests.helpers import DenseReference, simulate_data

FORMULA = "y ~ s(x, k=6) + s(z, bs='cr', k=5) + ridge(a + b) + g"
F = mp.families
REPRESENTATIVE_FAMILIES = [
    F.Binomial(),
    F.Binomial("probit"),
    F.QuasiBinomial("cloglog"),
    F.Poisson(),
    F.QuasiPoisson("sqrt"),
    F.Gamma(),
    F.Gamma("log"),
    F.InverseGaussian("log"),
    F.NegativeBinomial(3),
    F.Tweedie(1.3),
    F.Gaussian("log"),
]


def simulate_response(family, effect, rng):
    """Return simulated responses and their means, which increase with `effect`."""
    mean = special.expit(effect) if family.is_binomial else 3 * np.exp(effect / 3)
    if family.is_binomial:
        return rng.binomial(1, mean).astype(float), mean
    samplers = {
        "gaussian": lambda: rng.normal(mean, 0.7),
        "gamma": lambda: rng.gamma(6, mean / 6),
        "inverse_gaussian": lambda: rng.wald(mean, 30),
        "negative_binomial": lambda: rng.negative_binomial(3, 3 / (3 + mean)),
        "tweedie": lambda: rng.gamma(2 * rng.poisson(mean**0.67), mean**0.33 / 2),
    }
    return 1.0 * samplers.get(family.name, lambda: rng.poisson(mean))(), mean


def simulate_glm_data(family, seed=0, n=150):
    data = simulate_data(seed, n)
    effect = 1.5 * np.sin(2 * data.x) + 0.5 * data.a + (data.g == "q") - 0.3
    y, truth = simulate_response(family, effect.to_numpy(), np.random.default_rng(seed))
    return data.assign(y=y, truth=truth, o=data.o / 100)


def make_model_and_data(family, seed=0, n=150, formula=FORMULA):
    data = simulate_glm_data(family, seed, n)
    return mp.gam(formula, data, family, weights="w", offset="o"), data


class ReferenceGLM(DenseReference):
    """Reference fit that minimizes the penalized deviance with `scipy.optimize.minimize`."""

    def __init__(self, model, data):
        super().__init__(model, data.w)
        self.family, self.offset = model.family, data.o.to_numpy()

    def compute_deviances(self, theta):
        mean = LINKS[self.family.link].invert(self.x @ theta + self.offset)
        return self.w * self.family.compute_unit_deviance(self.y, mean)

    def minimize_deviance(self, lambdas, start, rows=None):
        rows = self.rows if rows is None else rows
        penalty = self.compute_penalty_matrix(lambdas, len(rows))
        preconditioner = np.linalg.inv(np.linalg.cholesky(self.compute_gram(rows) + penalty)).T

        def compute_objective(step):
            theta = start + preconditioner @ step
            return (
                np.nan_to_num(self.compute_deviances(theta)[rows].sum(), nan=1e6)
                + theta @ penalty @ theta
            )

        with np.errstate(all="ignore"):
            solution = optimize.minimize(compute_objective, 0 * start, jac="3-point", tol=1e-7)
        return start + preconditioner @ solution.x
