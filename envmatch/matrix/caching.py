"""Caches that are freed with the compatibility data that they were worked out from."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def cached_per_matrix(maxsize: int) -> Callable[[Function], Function]:
    """Keep a function's latest answers in its `matrix` argument, which is given by position.

    A plain `lru_cache` would hold on to every matrix that a long-running program has loaded.
    """

    def decorate(function: Function) -> Function:
        position = function.__code__.co_varnames.index("matrix")

        @wraps(function)
        def cached(*arguments: Any, **keywords: Any) -> Any:
            caches = arguments[position].caches
            if function not in caches:
                caches[function] = lru_cache(maxsize)(function)
            return caches[function](*arguments, **keywords)

        return cast(Function, cached)

    return decorate
