"""The basis interface, and each spline basis against SciPy or its mathematical definition."""

from math import comb
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline, CubicSpline, RBFInterpolator
from scipy.linalg import null_space, subspace_angles

from multipen.bases import BASES, BasisRequest
from multipen.bases.piecewise import PiecewiseCubic
from multipen.bases.radial import RadialFunctions
from tests.helpers import assert_close, seeds

BASIS_CASES = [
    *((name, ()) for name in BASES),
    *(("tp", m) for m in [(1,), (3,), (2, 0)]),
    *(("ps", m) for m in [(0, 1), (1, 0), (4, 2)]),
]


def build_basis(name, seed, k, n=200, m=(), in_full=False):
    traits = BASES[name].describe(m, 1)
    request = BasisRequest(max(k, traits.least_k), traits.orders, needs_full_standard_map=in_full)
    x = np.random.default_rng(seed).beta(1, 3 if traits.needs_k_values else 1, n)
    if traits.default_k is None:
        x = np.resize(np.quantile(x, np.linspace(0, 1, k)), n)
    x = (x - x.min()) / np.ptp(x)
    knots = BASES[name].place_knots(np.unique(x), request, None)
    return x, knots, BASES[name].build(lambda mean: mean(x), knots, request)


def evaluate_basis(basis, x):
    out = np.empty((len(x), basis.functions.size), order="F")
    basis.functions.fill(x, out)
    return out


@pytest.mark.parametrize(("name", "m"), BASIS_CASES)
class TestContract:
    @given(seed=seeds, k=st.integers(3, 20))
    def test_mean_and_combine_match_evaluated_basis(self, name, m, seed, k):
        x, _, basis = build_basis(name, seed, k, m=m)
        size = basis.functions.size
        matrix, basis_matrix = (
            np.random.default_rng(seed).normal(size=(size, 2)),
            evaluate_basis(basis, x),
        )
        combined = np.empty((len(x), 2), order="F")
        basis.functions.combine(matrix).fill(x, combined)
        assert_close(combined, basis_matrix @ matrix, 1e-6)
        np.testing.assert_allclose(
            basis.functions.compute_mean(x), basis_matrix.mean(axis=0), atol=1e-8
        )
        assert np.linalg.matrix_rank(basis_matrix) == size
        assert np.linalg.matrix_rank(basis.penalty_root) == len(basis.penalty_root)

    def test_has_constant_matches_column_span(self, name, m):
        x, _, basis = build_basis(name, 0, 8, m=m)
        basis_matrix = evaluate_basis(basis, x)
        max_residual = np.abs(
            basis_matrix @ np.linalg.lstsq(basis_matrix, np.ones(len(x)))[0] - 1
        ).max()
        assert (max_residual < 1e-8) == BASES[name].describe(m, 1).has_constant

    def test_empty_input_is_accepted(self, name, m):
        assert evaluate_basis(build_basis(name, 0, 8, m=m)[2], np.zeros(0)).size == 0


@pytest.mark.parametrize("name", ["tp", "cr", "cc", "ss"])
@given(seed=seeds, k=st.integers(3, 12))
def test_cubic_penalty_is_integrated_squared_second_derivative(name, seed, k):
    _, _, basis = build_basis(name, seed, k)
    grid, h = np.linspace(0, 1, 20001, retstep=True)
    if name == "cc":
        grid = np.append(grid, 1 + h)
    second_differences = np.diff(evaluate_basis(basis, grid), 2, axis=0) / h**2
    assert_close(
        basis.penalty_root.T @ basis.penalty_root,
        h * second_differences.T @ second_differences,
        1e-4,
    )


@pytest.mark.parametrize(("order", "point_count"), [(1, 200001), (3, 1001)])
def test_thin_plate_penalty_is_integrated_squared_derivative(order, point_count):
    _, _, basis = build_basis("tp", 0, 6, 30, (order,))
    grid, h = np.linspace(-0.01, 1.01, point_count, retstep=True)
    derivative = np.diff(evaluate_basis(basis, grid), order, axis=0) / h**order
    assert_close(basis.penalty_root.T @ basis.penalty_root, h * derivative.T @ derivative, 1e-3)


@pytest.mark.parametrize(
    ("name", "m"), [("tp", ()), ("cr", ()), ("ss", ()), ("ps", ()), ("ps", (4, 2))]
)
def test_extrapolation_is_linear_along_the_tangent(name, m):
    _, _, basis = build_basis(name, 0, 8, m=m)
    range_padding = 0.001 * (name == "ps")
    for end, step in ((-range_padding, -1.0), (1 + range_padding, 1.0)):
        inside, boundary, outside = evaluate_basis(basis, end + step * np.array([-1e-7, 0, 50]))
        assert_close((outside - boundary) / 50, (boundary - inside) / 1e-7, 1e-6)


def test_cc_is_periodic_with_two_continuous_derivatives():
    x, _, basis = build_basis("cc", 0, 8)
    assert_close(evaluate_basis(basis, x - 3), evaluate_basis(basis, x))
    second_differences = np.diff(evaluate_basis(basis, 1e-5 * np.arange(-3, 4)), 2, axis=0)
    assert_close(second_differences, np.tile(second_differences[0], (5, 1)), 1e-2)


@pytest.mark.parametrize("m", [(2, 2), (0, 1), (1, 3), (4, 0)])
def test_ps_matches_scipy_b_splines_with_difference_penalty(m):
    x, knots, basis = build_basis("ps", 1, 9, m=m)
    assert_close(evaluate_basis(basis, x), BSpline.design_matrix(x, knots, m[0] + 1).toarray())
    assert_close(np.diff(knots), np.full(len(knots) - 1, knots[1] - knots[0]))
    assert sorted(np.abs(basis.penalty_root[0, : m[1] + 1])) == sorted(
        comb(m[1], j) for j in range(m[1] + 1)
    )


def test_cubic_thin_plate_matches_general_thin_plate():
    (x, _, cubic), (_, _, general) = (
        build_basis("tp", 0, 8, in_full=flag) for flag in (False, True)
    )
    change_of_basis = np.linalg.lstsq(evaluate_basis(general, x), evaluate_basis(cubic, x))[0]
    assert_close(evaluate_basis(general, x) @ change_of_basis, evaluate_basis(cubic, x))
    assert_close(general.standard_map[:2] @ change_of_basis, cubic.standard_map)


@given(seed=seeds, k=st.integers(4, 15), m=st.sampled_from([(), (2, 0)]))
def test_piecewise_cubic_matches_radial_expansion(seed, k, m):
    piecewise, grid = build_basis("tp", seed, k, m=m, in_full=True)[2], np.linspace(-1, 2, 100)
    with patch.object(RadialFunctions, "to_fastest_form", lambda self: self):
        radial = build_basis("tp", seed, k, m=m, in_full=True)[2]
    assert isinstance(piecewise.functions, PiecewiseCubic)
    assert_close(evaluate_basis(piecewise, grid), evaluate_basis(radial, grid), 1e-7)


@pytest.mark.parametrize("unit", [1, 50])
def test_full_rank_thin_plate_matches_scipy_rbf_interpolator(unit):
    rng = np.random.default_rng(0)
    x, y, new_x = rng.uniform(size=(25, 2)), rng.normal(size=25), rng.normal(size=(9, 2))
    basis = BASES["tp"].build(lambda mean: mean(x), x, BasisRequest(25, (2,), unit))
    basis_matrix, root = evaluate_basis(basis, x), basis.penalty_root
    theta = np.linalg.solve(
        basis_matrix.T @ basis_matrix + 1e-3 * root.T @ root, basis_matrix.T @ y
    )
    assert_close(
        evaluate_basis(basis, new_x) @ theta, RBFInterpolator(x, y, smoothing=8e-3 * np.pi)(new_x)
    )


def test_cr_spans_scipy_natural_splines_on_quantile_knots():
    x, knots, basis = build_basis("cr", 1, 9)
    assert_close(knots, np.quantile(np.unique(x), np.linspace(0, 1, 9)))
    cardinal = CubicSpline(knots, np.eye(9), bc_type="natural")(x)
    assert subspace_angles(cardinal, evaluate_basis(basis, x)).max() < 1e-9


@pytest.mark.parametrize(("n", "k"), [(12, 12), (50, 10), (400, 10), (400, 30)])
def test_tp_spans_the_truncated_eigenbasis(n, k):
    x, _, basis = build_basis("tp", 2, k, n)
    radial_matrix, linear_columns = (
        np.abs(x[:, None] - x) ** 3 / 12,
        np.column_stack([np.ones(n), x]),
    )
    eigenvalues, eigenvectors = np.linalg.eigh(radial_matrix)
    leading = eigenvectors[:, np.argsort(-np.abs(eigenvalues))[:k]]
    direct = np.hstack(
        [radial_matrix @ leading @ null_space(linear_columns.T @ leading), linear_columns]
    )
    assert (
        subspace_angles(direct / np.linalg.norm(direct, axis=0), evaluate_basis(basis, x)).max()
        < 1e-6
    )


@pytest.mark.parametrize(("n", "knot_count"), [(2000, 2000), (5000, 1000)])
def test_tp_subsamples_knots_only_above_the_mgcv_threshold(n, knot_count):
    _, knots, _ = build_basis("tp", 3, 10, n)
    assert (len(np.unique(knots)), knots[0], knots[-1]) == (knot_count, 0, 1)
