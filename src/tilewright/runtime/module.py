"""A compiled program, ready to call."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from tilewright.elements import Array
from tilewright.runtime.signature import Signature


class Executable(Protocol):
    """What a target hands to the runtime."""

    @property
    def signatures(self) -> Mapping[str, Signature]: ...

    def invoke(self, name: str, arguments: Sequence[Array]) -> list[Array]:
        """Runs a function on contiguous, aligned arrays that match its signature."""
        ...


class Module:
    def __init__(self, executable: Executable):
        self._executable = executable

    def __getitem__(self, name: str) -> Callable[..., object]:
        def call(*arguments: Array) -> object:
            results = self._executable.invoke(name, arguments)
            return results[0] if len(results) == 1 else tuple(results)

        return call

    __getattr__ = __getitem__
