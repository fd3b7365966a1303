"""Keeping linear algebra on one thread."""

import functools
from contextlib import AbstractContextManager
from typing import Any

import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread.

    Our matrices are too small to gain from more, NumPy's and SciPy's thread pools fight over
    the cores, and rounding would depend on how many cores there are.
    """
    return _controller().limit(limits=1, user_api="blas")
