"""Independent runs on all local cores."""

from collections.abc import Callable, Iterable
from typing import Any

import joblib


def in_parallel(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
    """`function(*arguments)` for each of `calls`, in order."""
    return joblib.Parallel(n_jobs=-1)(joblib.delayed(function)(*arguments) for arguments in calls)
