"""Independent runs on all local cores."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import joblib

T = TypeVar("T")


def in_parallel(function: Callable[..., T], calls: Iterable[tuple[object, ...]]) -> list[T]:
    """`function(*arguments)` for each of `calls`, in order."""
    return joblib.Parallel(n_jobs=-1)(joblib.delayed(function)(*arguments) for arguments in calls)
