"""A randomly generated formula either fits or raises a `MultipenError`."""

import numpy as np
import pytest

import multipen as mp
from tests.formula.generate import generate_formula
from tests.helpers import assert_close, simulate_smooth_data


@pytest.mark.parametrize(
    ("family", "seeds"),
    [("gaussian", range(100)), ("poisson", range(100, 120)), ("binomial", range(120, 140))],
)
@pytest.mark.filterwarnings("ignore::multipen.MultipenWarning")
def test_generated_formulas_fit_and_predict_or_raise_multipen_error(family, seeds):
    data, fit_count = simulate_smooth_data(0, 80), 0
    data["y"] = {"gaussian": data.y, "poisson": data.y.abs().round(), "binomial": data.o > 0}[
        family
    ]
    for seed in seeds:
        print(text := generate_formula(seed))
        try:
            results = mp.gam(text, data, family=family).fit(folds=3 if seed % 2 else None)
        except mp.MultipenError:
            continue
        fit_count += 1
        assert np.isfinite(results.fittedvalues).all()
        assert_close(
            results.predict(data.loc[results.model.row_labels]), results.fittedvalues, 1e-6
        )
        assert "No. observations" in str(results.summary())
    assert fit_count > len(seeds) / 10
