"""Objects with threads or locks, across a fork. The child gets their memory, but none of their threads."""

import ctypes
import os
import threading
import weakref
from typing import Any


def never_free(*objects: Any) -> None:
    """Freeing a library's object joins its threads, so in a child it would wait for ever, even at exit."""
    for each in objects:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))


class ForkAware:
    """A subclass says what must happen around a fork, and calls `_watch_forks` once it is ready for that."""

    def _watch_forks(self) -> None:
        with _registry:
            _watching.add(self)

    def _before_fork(self) -> None:
        pass

    def _in_parent(self) -> None:
        pass

    def _in_child(self) -> None:
        pass


_watching: "weakref.WeakSet[ForkAware]" = weakref.WeakSet()
_forking: list[ForkAware] = []
_registry = threading.RLock()


def _before() -> None:
    _registry.acquire()
    _forking.extend(_watching)
    for each in _forking:
        each._before_fork()


def _after(in_child: bool) -> None:
    while _forking:
        each = _forking.pop()
        if in_child:
            each._in_child()
        else:
            each._in_parent()
    _registry.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True))
