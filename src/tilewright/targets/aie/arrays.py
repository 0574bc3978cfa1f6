"""Runs shared passes on one side of a program only: on the cores' code, or on everything else."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from tilewright.dialects.aie import ArrayOp
from tilewright.ir.passes import Pass


def arrays_of(module: ModuleOp) -> list[ArrayOp]:
    return [op for op in module.ops if isinstance(op, ArrayOp)]


def unformed_arrays(module: ModuleOp) -> list[ArrayOp]:
    """Those that are still one function of work. A program may also arrive with its arrays complete."""
    return [array for array in arrays_of(module) if array.body.block.first_op is array.code]


@contextmanager
def arrays_set_aside(module: ModuleOp) -> Iterator[None]:
    arrays = arrays_of(module)
    for array in arrays:
        module.body.block.detach_op(array)
    try:
        yield
    finally:
        module.body.block.add_ops(arrays)


@dataclass(frozen=True)
class OnCores(Pass):
    inner: Pass

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.inner.name} (cores)"

    def run(self, module: ModuleOp) -> None:
        for array in arrays_of(module):
            self.inner.run(array.code)


@dataclass(frozen=True)
class OnCpu(Pass):
    inner: Pass

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.inner.name

    def run(self, module: ModuleOp) -> None:
        with arrays_set_aside(module):
            self.inner.run(module)
