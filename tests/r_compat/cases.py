"""Fits to check against R: valid ones, and ones with an injected fault.

`make test` compares them with R's recorded outputs, and `make test-r` with R itself. A case is a
pair (check, name), which also determines the file name of its recorded output.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

import multipen as mp
from multipen.postfit.fit_state import FitState
from tests.families import simulation
from tests.helpers import (
    FORMULA,
    simulate_data,
    simulate_grouped_data,
    simulate_paper_data,
    simulate_smooth_data,
)

RECORDING_DIRECTORY = Path(__file__).with_name("recorded")
RIDGE_FORMULA = "y ~ ridge(a + b + g) + ridge(c + x, standardize=FALSE) + z"
SCHOOLS_FORMULA = (
    "above_median ~ s(low_income) + s(log(salary), bs='cr') + poly(asian, 2) + I(charter > 0)"
)


def make_model(formula=FORMULA):
    return mp.gam(formula, simulate_data(0, 80), weights="w", offset="o")


def make_grouped_model(formula):
    data, groups = simulate_grouped_data(0, 50, 60)
    return mp.gam(formula, data, weights="w", offset="o")


def make_glm(family, formula=simulation.FORMULA):
    return mp.gam(
        formula,
        simulation.simulate_glm_data(mp.families.as_family(family), 0, 100),
        family,
        weights="w",
        offset="o",
    )


def fit_paper_simulation():
    formula = "y ~ " + " + ".join(f"s(x{j}, bs='cr')" for j in range(8))
    return mp.gam(formula, simulate_paper_data(0)).fit(validation=np.arange(400) >= 200)


def fit_with_rare_level():
    data = simulate_data(1, 80)
    data.loc[5, "g"] = "lone"
    return mp.gam(FORMULA, data).fit(folds=4)


def replace_run_fields(results, reported_model=None, **fields):
    reported_model = reported_model or results.model
    run = replace(results.state.run, model=reported_model._data, **fields)
    return mp.GAMResults(FitState(run), reported_model)


def fit_with_wrong_penalty(formula, **options):
    """Fit with the last term's first penalty doubled, but attach the original model."""
    original = make_model(formula)
    dataset = original.prepared.dataset
    *other_terms, last_term = dataset.design.terms
    first_penalty, *other_penalties = last_term.penalties
    fields = [
        name for name in ("diagonal", "l1_weight", "norm_weight") if hasattr(first_penalty, name)
    ]
    doubled = replace(first_penalty, **{name: 2 * getattr(first_penalty, name) for name in fields})
    design = replace(
        dataset.design,
        terms=(*other_terms, replace(last_term, penalties=(doubled, *other_penalties))),
    )
    faulty = replace(
        original, prepared=replace(original.prepared, dataset=replace(dataset, design=design))
    )
    return replace_run_fields(faulty.fit(**options), original)


def fit_with_dropped_weight(formula, **options):
    """Fit with the largest weight reset to 1, but attach the model with the original weights."""
    data = simulate_data(0, 80)
    data.loc[data.w.idxmax(), "w"] = 1
    return replace_run_fields(
        mp.gam(formula, data, weights="w", offset="o").fit(**options), make_model(formula)
    )


def fit_with_suboptimal_lambdas(**options):
    """Return an exact fit at suboptimal lambdas that are recorded as the optimum."""
    results = make_model().fit(**options)
    objective = results.tuning.objective
    tuning = replace(
        results.tuning,
        optimum=objective.evaluate_position(
            objective.transform.to_position(
                np.minimum(objective.bounds.middle + 3, objective.bounds.upper)
            )
        ),
    )
    final_fit = results.engine.fit_final(tuning, results.final)
    return replace_run_fields(results, tuning=tuning, final_fit=final_fit)


VALID_CASES = {
    ("mgcv", "reml"): lambda: make_model().fit(),
    ("mgcv", "gcv"): lambda: make_model().fit("gcv"),
    ("mgcv", "loo"): lambda: make_model().fit("loo"),
    ("mgcv", "average"): lambda: make_model().fit(folds=3, final="average"),
    ("mgcv", "train"): lambda: make_model().fit(final="train"),
    ("mgcv", "tied"): lambda: make_model().fit(
        tie=[["s(x)", "s(z)"]], lambdas={"ridge(a+b+c)": 0.1}
    ),
    ("mgcv", "bounded"): lambda: make_model().fit(bounds={"s(x)": (1e-2, 1)}),
    ("mgcv", "unpenalised"): lambda: make_model(
        "y ~ 0 + C(g, Sum) + s(x, k=5, fx=TRUE) + ridge(a, lam=0) + s(z)"
    ).fit(),
    ("mgcv", "schools"): lambda: mp.gam(
        SCHOOLS_FORMULA, mp.datasets.schools(), weights="tested"
    ).fit(),
    ("mgcv", "units"): lambda: mp.gam(
        FORMULA, simulate_data(0, 80).eval("a = a * 1e8\ny = y + 1e8")
    ).fit("gcv"),
    ("mgcv", "own_matrix"): lambda: make_model(
        "y ~ s(round(x, 1), bs='ss') + ridge(a + b, S=[[1, -1], [-1, 1]])"
    ).fit(),
    ("mgcv", "smooth_types"): lambda: mp.gam(
        "y ~ te(x, z, k=4) + s(t, bs='cc', by=g, id=1) + s(h, bs='re') + s(x, bs='ps', by=a)",
        simulate_smooth_data(0, 120),
    ).fit(),
    ("mgcv", "nested"): lambda: mp.gam(
        "y ~ s(x) + te(x, z, k=4)", simulate_smooth_data(0, 80)
    ).fit(),
    ("mgcv", "selected"): lambda: mp.gam(
        "y ~ s(x, z, k=12) + s(t)", simulate_smooth_data(0, 80), select=True
    ).fit(),
    ("mgcv", "binomial"): lambda: make_glm("binomial").fit("gcv"),
    ("mgcv", "gamma"): lambda: make_glm("Gamma(log)").fit(final="train"),
    ("mgcv", "quasipoisson"): lambda: make_glm("quasipoisson").fit(folds=3, final="average"),
    ("mgcv", "nb"): lambda: make_glm("nb").fit(),
    ("mgcv", "tw"): lambda: make_glm("tw").fit(),
    ("glmnet", "binomial"): lambda: make_glm(
        "binomial", "y ~ z + enet(a + b + x + g, lam=0.02)"
    ).fit(folds=3),
    ("glmnet", "poisson"): lambda: make_glm("poisson", "y ~ lasso(a + b + x + z, lam=0.1)").fit(
        folds=3
    ),
    ("nlm", "paper"): fit_paper_simulation,
    ("nlm", "tied"): lambda: make_model().fit(folds=4, tie=[["s(x)", "s(z)"]]),
    ("nlm", "rare_level"): fit_with_rare_level,
    ("glmnet", "ridges"): lambda: make_model(RIDGE_FORMULA).fit("cv"),
    ("glmnet", "one_column"): lambda: make_model("y ~ ridge(a, lam=0.5)").fit(),
    ("glmnet", "lasso"): lambda: make_grouped_model(
        "y ~ x + lasso('v*', groups=groups, lam=0.2)"
    ).fit(folds=3),
    ("glmnet", "enet"): lambda: make_grouped_model("y ~ enet('v*', clip=0.5, lam=0.1)").fit(
        validation=0.3
    ),
    ("glmnet", "mixed"): lambda: make_grouped_model(
        "y ~ s(x, k=5, lam=1e-4) + enet('v0*', w='tune', lam=c(0.1, 0.2))"
        " + lasso('v1*' + g, standardize=FALSE, lam=0.15) + ridge('v2*', lam=2)"
    ).fit(folds=3),
    ("glmnet", "groups"): lambda: make_grouped_model(
        "y ~ sparse_group_lasso('v*', groups=groups, shared=TRUE, lam=c(0.05, 0.3))"
    ).fit(folds=3),
    ("mgcv", "ridge_groups"): lambda: make_model(
        "y ~ s(x) + ridge(a + b + c + z, groups=c(1, 2, 1, 3))"
    ).fit(pool=False),
}

# Each case maps to its fit function and the reported quantity that must differ from R's.
FAULTY_CASES = {
    ("mgcv", "wrong_penalty"): (
        lambda: fit_with_wrong_penalty("y ~ s(x)"),
        "edf of s(x) at our lambdas",
    ),
    ("mgcv", "wrong_margin"): (
        lambda: fit_with_wrong_penalty("y ~ te(x, z, k=4)"),
        "edf of te(x,z) at our lambdas",
    ),
    ("mgcv", "dropped_weight"): (
        lambda: fit_with_dropped_weight(FORMULA),
        "fitted values at our lambdas",
    ),
    ("mgcv", "poor_optimum"): (fit_with_suboptimal_lambdas, "criterion after mgcv tunes"),
    ("mgcv", "poor_optimum_in_bounds"): (
        lambda: fit_with_suboptimal_lambdas(bounds=(1e-9, 1e-2)),
        "criterion after mgcv tunes",
    ),
    ("nlm", "wrong_penalty"): (
        lambda: fit_with_wrong_penalty("y ~ s(x)", folds=4),
        "loss at our lambdas",
    ),
    ("nlm", "dropped_weight"): (
        lambda: fit_with_dropped_weight(FORMULA, folds=4),
        "loss at our lambdas",
    ),
    ("nlm", "poor_optimum"): (
        lambda: fit_with_suboptimal_lambdas(folds=4),
        "optimum, nlm from our lambdas",
    ),
    ("glmnet", "wrong_penalty"): (
        lambda: fit_with_wrong_penalty("y ~ ridge(a + b + z)"),
        "fitted values at our lambdas",
    ),
    ("glmnet", "dropped_weight"): (
        lambda: fit_with_dropped_weight(RIDGE_FORMULA),
        "fitted values at our lambdas",
    ),
    ("glmnet", "wrong_lasso"): (
        lambda: fit_with_wrong_penalty("y ~ lasso(a + b + z, lam=0.05)"),
        "loss at our lambdas",
    ),
    ("glmnet", "wrong_norm"): (
        lambda: fit_with_wrong_penalty("y ~ group_lasso(a + b + z, lam=0.05)"),
        "fitted values at our lambdas",
    ),
    ("glmnet", "wrong_zero"): (
        lambda: fit_with_wrong_penalty("y ~ group_lasso(a + b + z, lam=0.35)"),
        "KKT violation of the zero groups",
    ),
}


def fit_case(case):
    return VALID_CASES[case]() if case in VALID_CASES else FAULTY_CASES[case][0]()


def get_recording_path(case):
    return RECORDING_DIRECTORY / f"{'_'.join(case)}.csv"
