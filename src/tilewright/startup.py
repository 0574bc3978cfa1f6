"""Makes a process of our own, a command or a worker, start sooner. The library does none of this."""

import atexit
import dataclasses
import gc
from collections.abc import Callable
from typing import Any


def hasten() -> None:
    # Looking for garbage during imports and again at exit would take a quarter of a short compile.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # Up to Python 3.12, `dataclass` compiles each method from text at once. xDSL and Tilewright have some
    # 2,000 such methods, few of which a command calls.
    if create := getattr(dataclasses, "_create_fn", None):
        vars(dataclasses)["_create_fn"] = lambda name, *parts, **named: _on_first_call(
            name, lambda: create(name, *parts, **named)
        )


def _on_first_call(name: str, create: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
    made: list[Callable[..., Any]] = []

    def method(self: object, /, *arguments: object, **named: object) -> Any:
        if not made:
            made.append(create())
        for owner in type(self).__mro__:
            if vars(owner).get(name) is method:
                setattr(owner, name, made[0])
        return made[0](self, *arguments, **named)

    method.__name__ = name
    return method
