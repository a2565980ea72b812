"""Threads that keep every core busy. They carry JAX's settings, and survive a fork."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
from threadpoolctl import threadpool_limits

from jaxemf import machine

T = TypeVar("T")

# What `with jax.enable_x64():` and its like set, for one thread only.
_SETTINGS = [each for each in vars(jax).values() if isinstance(each, type(jax.enable_x64))]
_worker = threading.local()
_limiting = threading.Lock()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(
        machine.core_count(), "jaxemf", lambda: setattr(_worker, "inside", True)
    )


def parallel(work: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """`list(map(work, *arguments))` on all cores; a nested call stays on its own thread.

    JAX dispatches asynchronously, so `work` should wait for the kernel that it calls.
    """
    calls = list(zip(*arguments, strict=True))
    eager = jax.config.jax_disable_jit  # type: ignore[attr-defined]
    if len(calls) < 2 or getattr(_worker, "inside", False) or eager:
        return [work(*call) for call in calls]
    return list(_pool().map(_carrying_settings(work), *zip(*calls, strict=True)))


@contextlib.contextmanager
def beside(work: Callable[[], T], at_once: bool) -> Iterator[Callable[[], T]]:
    """A function that gives the result of `work`, which may start `at_once` on a thread.

    Compiling takes one core, so two jobs that each compile finish sooner side by side.
    """
    with ThreadPoolExecutor(1, "jaxemf") as thread:
        yield thread.submit(_carrying_settings(work)).result if at_once else work


def _carrying_settings(work: Callable[..., T]) -> Callable[..., T]:
    values = [setting.value for setting in _SETTINGS]

    def run(*arguments: Any) -> T:
        with contextlib.ExitStack() as stack:
            for setting, value in zip(_SETTINGS, values, strict=True):
                if setting.value != value:
                    stack.enter_context(setting(value))
            return work(*arguments)

    return run


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS from spinning against these threads.

    Of callers at once only the first sets the limit: another would restore the one that it found.
    """
    with contextlib.ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(threadpool_limits(1, "blas"))
        yield


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # its threads stay in the parent
