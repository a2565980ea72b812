"""Arrays that are costly to find, such as neighbor lists, kept for other graphs to use."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
State = dict[str, Any]


def digest(label: Any) -> str:
    """A short name for any JSON value that is safe in any archive."""
    return hashlib.sha256(json.dumps(label, sort_keys=True).encode()).hexdigest()[:16]


class Once:
    """Values by key, each computed by one thread while the others wait for it."""

    def __init__(self) -> None:
        self.values: dict[Any, Any] = {}
        self._locks: dict[Hashable, threading.RLock] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.RLock()):
            if key not in self.values:
                self.values[key] = compute()
            return self.values[key]


class Cache:
    """One build's view of the states that a data set's graphs share, and those that it `used`."""

    def __init__(self, shared: Once | None = None) -> None:
        self.shared, self.used = shared or Once(), dict[str, State]()

    def get(self, label: list[Any], compute: Callable[[], State]) -> State:
        """The arrays under `label`. One that holds anything but JSON values is never kept."""
        try:
            key = digest(label)
        except TypeError:  # a traced setting, or a graph of the user's own
            return compute()
        self.used[key] = self.shared.get(key, compute)
        return self.used[key]
