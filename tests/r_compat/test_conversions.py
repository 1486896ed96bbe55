"""Conversions between multipen's lambdas and the parameters of mgcv and glmnet."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import ElasticNet

import multipen as mp
import r_compat
from tests.helpers import assert_close
from tests.r_compat.cases import make_model
from tests.r_compat.rscript import evaluate_r


@given(lam=st.floats(1e-6, 1e6), alpha=st.floats(0, 1))
def test_glmnet_parameters_round_trip(lam, alpha):
    ridge_model = make_model("y ~ ridge(a)")
    l1, l2 = r_compat.from_glmnet(ridge_model, lam, alpha)
    assert r_compat.to_glmnet(ridge_model, l1=l1, l2=l2) == pytest.approx((lam, alpha))


def test_sp_round_trips_without_r_given_s_scale():
    results = make_model().fit()
    sp = r_compat.lambdas_to_sp(results, s_scale=[2, 3])
    assert sp["ridge(a + b + c)"] == 80 * results.lambdas["ridge(a + b + c)"]
    assert_close(r_compat.sp_to_lambdas(results.model, sp, s_scale=[2, 3]), results.lambdas)
    with pytest.raises(mp.ArgumentError, match="by label"):
        r_compat.sp_to_lambdas(results, sp.tolist(), s_scale=[2, 3])
    with pytest.raises(mp.ArgumentError, match="one for each smooth"):
        r_compat.lambdas_to_sp(results, s_scale=[2])


@pytest.mark.live
def test_converted_sp_reproduces_the_mgcv_fit(data):
    formula = "y ~ s(x) + s(log(z), bs='cr', k=7) + g"
    expected = evaluate_r(
        f"g <- gam({formula}, data = d, weights = w, sp = c(0.03, 40))\n"
        "data.frame(fitted = fitted(g), scale = sapply(g$smooth, '[[', 'S.scale'))",
        data,
    )
    gaussian_model = mp.gam(formula, data, weights="w")
    for s_scale in (None, expected.scale[:2]):
        results = gaussian_model.fit(
            lambdas=r_compat.sp_to_lambdas(gaussian_model, [0.03, 40], s_scale=s_scale)
        )
        assert_close(results.fittedvalues, expected.fitted, 1e-7)
    assert_close(r_compat.lambdas_to_sp(results), [0.03, 40])


@pytest.mark.live
def test_converted_parameters_reproduce_the_elastic_net_in_glmnet(data):
    data = data.assign(y=7 * data.y, w=3 * data.w)
    ridge_model, l1, l2 = mp.gam("y ~ ridge(a + x + z)", data, weights="w", offset="o"), 2.0, 1.5
    lam, alpha = r_compat.to_glmnet(ridge_model, l1=l1, l2=l2)
    glmnet_fit = evaluate_r(
        "g <- glmnet::glmnet(as.matrix(d[c('a', 'x', 'z')]), d$y, weights = d$w, offset = d$o,"
        f"lambda = {lam}, alpha = {alpha}, standardize = FALSE); data.frame(beta = g$beta[, 1])",
        data,
    )
    # scikit-learn divides the squared error by the sum of weights, multipen by the row count.
    reference = ElasticNet(alpha=(l1 + l2) / data.w.mean(), l1_ratio=l1 / (l1 + l2), tol=1e-12)
    reference.fit(data[["a", "x", "z"]], data.y - data.o, sample_weight=data.w)
    assert np.count_nonzero(reference.coef_) == 3
    assert_close(glmnet_fit.beta, reference.coef_, 1e-4)
