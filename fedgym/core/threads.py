"""Keeping linear algebra on one thread."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import ModuleType

import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from fedgym.core.checks import require

_controller = functools.cache(ThreadpoolController)
_limited = ContextVar("limited", default=False)


def one_thread() -> AbstractContextManager[None]:
    """Limit BLAS to one thread. Inside another such limit, it costs next to nothing.

    Our matrices are too small to gain from more, NumPy's and SciPy's thread pools fight over
    the cores, and rounding would depend on how many cores there are.
    """
    return nullcontext() if _limited.get() else _limit()


@contextmanager
def _limit() -> Iterator[None]:
    with _controller().limit(limits=1, user_api="blas"):
        token = _limited.set(True)
        try:
            yield
        finally:
            _limited.reset(token)


@contextmanager
def one_torch_thread() -> Iterator[ModuleType]:
    """The same for torch, which it yields."""
    torch = require("torch", "torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield torch
    finally:
        torch.set_num_threads(threads)
