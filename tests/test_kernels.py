"""Numba kernels are safe to cache, and give the same results with JIT compilation disabled."""

import ast
import dis
import importlib
import inspect
import os
import pkgutil
import subprocess
import sys
import types

import numpy as np
from numba.extending import is_jitted
from scipy import sparse

import multipen as mp
from multipen.kernels import compile_kernel
from multipen.solvers.proximal.coordinate_descent import ANDERSON_DEPTH, compute_kkt_ratio
from tests.helpers import assert_close


def list_global_names(code):
    names = {i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"}
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return names.union(*map(list_global_names, nested))


def find_foreign_globals(function):
    """Return the globals that `function` reads from another file of the package."""
    imported_names = {
        alias.asname or alias.name.partition(".")[0]
        for node in ast.walk(ast.parse(inspect.getsource(inspect.getmodule(function))))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if (getattr(node, "module", None) or alias.name).startswith("multipen")
    }
    return list_global_names(function.__code__) & imported_names


def test_kernels_read_no_kernel_or_constant_from_another_file():
    names = [module.name for module in pkgutil.walk_packages(mp.__path__, "multipen.")]
    modules = [importlib.import_module(name) for name in names if "__main__" not in name]
    kernels = {v.py_func for module in modules for v in vars(module).values() if is_jitted(v)}
    assert compute_kkt_ratio.py_func in kernels
    assert {
        f.__name__: foreign_names for f in kernels if (foreign_names := find_foreign_globals(f))
    } == {}


def test_find_foreign_globals_detects_imported_kernel_and_constant():
    def call_across_files(gradient):
        return compute_kkt_ratio(gradient, 0, ANDERSON_DEPTH, 1.0, 0.0)

    assert find_foreign_globals(call_across_files) == {"compute_kkt_ratio", "ANDERSON_DEPTH"}


def test_kernel_runs_without_cache_location():
    # numba has no cache location for a function without a source file, as in a read-only install.
    assert compile_kernel(eval("lambda value: 2 * value"))(3) == 6


def fit_small_models():
    """Return fitted values that depend on the kernels of the bases, solvers and families."""
    rng = np.random.default_rng(0)
    x, matrix = rng.uniform(size=80), rng.normal(size=(80, 6))
    y = np.sin(5 * x) + matrix[:, 0] + rng.normal(size=80) / 3
    data = {"x": x, "X": matrix, "y": y, "amount": np.maximum(y, 0)}
    results = [
        mp.gam("y ~ s(x)", data).fit(),
        mp.gam("y ~ s(x, bs='cr') + lasso(X)", data).fit(folds=3),
        mp.gam("amount ~ s(x, bs='ps')", data, mp.families.Tweedie(1.5)).fit(),
        mp.GAM.from_arrays(matrix, y, "sparse_group_lasso", groups=np.arange(6) // 3).fit(folds=3),
        mp.GAM.from_arrays(sparse.csr_array(matrix * (matrix > 0)), y).fit(folds=3),
    ]
    return np.array([result.fittedvalues for result in results])


def test_fits_match_with_jit_disabled(tmp_path):
    script = (
        "import sys, numpy; from tests.test_kernels import fit_small_models;"
        "numpy.save(sys.argv[1], fit_small_models())"
    )
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", script, tmp_path / "fits.npy"]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True, timeout=300)
    assert_close(np.load(tmp_path / "fits.npy"), fit_small_models(), 1e-5)
