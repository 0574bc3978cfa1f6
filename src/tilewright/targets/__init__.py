"""One package for each kind of machine, and what the rest of Tilewright may know about each."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from tilewright.errors import Error

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from tilewright.dispatch.units import Unit
    from tilewright.ir.passes import Pass
    from tilewright.machine import Capabilities
    from tilewright.options import Options
    from tilewright.runtime.module import Executable


class Backend(Protocol):
    """What `targets/<name>/backend.py` provides."""

    def capabilities(self, options: Options) -> Capabilities: ...

    def program_passes(self, options: Options) -> list[Pass]:
        """What runs on the whole program after the `dispatch` stage, before it is divided."""

    def units(self, module: ModuleOp) -> list[Unit]: ...

    def unit_passes(self, options: Options) -> list[Pass]:
        """What runs on each unit of this target."""

    def translate(self, unit: ModuleOp, options: Options) -> object:
        """The code of a unit that has been through `unit_passes`, as data that can be pickled."""

    def link(self, module: ModuleOp, code: dict[Unit, Any], options: Options) -> Executable: ...

    def build(self, module: ModuleOp, options: Options) -> Executable:
        """Translates in one piece a program that has been through all passes."""

    def emit(self, module: ModuleOp, options: Options, kind: str) -> str:
        """The same, as text."""


@dataclass(frozen=True)
class Target:
    name: str
    unit_targets: tuple[str, ...] = ()
    """The targets that its units may have."""
    listing: str | None = None
    """What to emit to show its code. None if it interprets the program as written."""

    @property
    def is_interpreted(self) -> bool:
        return self.listing is None

    @property
    def is_portable(self) -> bool:
        """Whether its code is the same for every processor."""
        return "cpu" not in self.unit_targets

    @property
    def is_native(self) -> bool:
        """Whether all its code is for the processor, and so can be linked with C and held to its limits."""
        return self.unit_targets == ("cpu",)

    @property
    def backend(self) -> Backend:
        if self.is_interpreted:
            raise Error(
                f"the {self.name} target interprets a program as it is written, so it has no stages or code"
            )
        return cast(Backend, import_module(f"{__name__}.{self.name}.backend"))


TARGETS = {
    target.name: target
    for target in (
        Target("cpu", ("cpu",), "asm"),
        Target("vmvx", (), "bytecode"),
        Target("aie", ("aie", "cpu"), "llvm"),
        Target("reference"),
    )
}


def target_of(options: Options) -> Target:
    return TARGETS[options.target]
