"""Decorators that compile, with numba, the loops that NumPy cannot vectorize.

numba invalidates a cached kernel only when the kernel's own file changes. So a kernel must be in
the same file as every kernel that it calls and every constant that it reads.
"""

from collections.abc import Callable
from typing import Any, cast

from numba import njit


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use and cache on disk. The compiled function releases the GIL."""
    return _compile_lazily(function, fastmath={"contract"})


def compile_inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile like `compile_kernel`, for a short loop that is inlined into its callers.

    Its sums may be reordered, so that they vectorize. It raises no `ZeroDivisionError`: without
    that branch, numba can remove the reference counting, which would cost as much as the loop.
    """
    return _compile_lazily(
        function, forceinline=True, error_model="numpy", fastmath={"contract", "reassoc"}
    )


def _compile_lazily[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    try:
        return cast(Function, njit(cache=True, nogil=True, **options)(function))
    except RuntimeError:  # no cache directory is writable, so compile in every process
        return cast(Function, njit(nogil=True, **options)(function))
