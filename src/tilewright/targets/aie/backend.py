"""The aie target, from the `dispatch` form on."""

from typing import cast

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr

from tilewright.codegen.addressing.normalize_memrefs import NormalizeMemrefs
from tilewright.errors import Error
from tilewright.ir.passes import Pass
from tilewright.options import Options
from tilewright.runtime.aie.device import NPU1
from tilewright.runtime.aie.executable import ArrayExecutable
from tilewright.runtime.aie.program import Program
from tilewright.targets.aie.arrays import OnCores, OnCpu, arrays_of, arrays_set_aside
from tilewright.targets.aie.assemble import assemble, export
from tilewright.targets.aie.distribute import Distribute
from tilewright.targets.aie.form_array import FormArray
from tilewright.targets.aie.lower_cores import core_passes
from tilewright.targets.aie.offload import NOTES, Offload
from tilewright.targets.aie.outline_cores import OutlineCores
from tilewright.targets.cpu import backend as cpu

_SIMULATED = (
    f"The NPU ({NPU1.name}) is simulated: its results come from a simulator and its times are estimates."
)


def machine(options: Options) -> None:
    """The array chooses its own layouts, so contractions are to arrive as they were written."""


def passes(options: Options, on_cpu: list[Pass]) -> list[Pass]:
    return [
        Offload(*options.aie_array),
        Distribute(),
        OnCores(NormalizeMemrefs(required=True)),
        FormArray(),
        # Before vectorizing, so that a shared op is lowered once.
        OutlineCores(options.outline),
        *map(OnCores, core_passes()),
        *map(OnCpu, on_cpu),
    ]


def build(module: ModuleOp, options: Options) -> ArrayExecutable:
    programs = _programs(module)
    with arrays_set_aside(module):
        host = cpu.build(module, options)
    return ArrayExecutable(host, programs, [_SIMULATED, *_notes(module)])


def emit(module: ModuleOp, options: Options, kind: str) -> str:
    """The NPU's part of the program. Each array is an LLVM module of its own, or an `aie.device`."""
    if kind not in ("llvm", "mlir-aie"):
        raise Error(f"the aie target cannot emit '{kind}'; choose llvm or mlir-aie")
    if not (programs := _programs(module)):
        raise Error("\n  ".join(["nothing in this program runs on the NPU", *_notes(module)]))
    if kind == "mlir-aie":
        return export(arrays_of(module))
    return "; -----\n".join(f"; The cores of {program.name!a}\n{program.code.llvm}" for program in programs)


def _programs(module: ModuleOp) -> list[Program]:
    return [assemble(array) for array in arrays_of(module)]


def _notes(module: ModuleOp) -> list[str]:
    return [line.data for line in cast(ArrayAttr[StringAttr], module.attributes.get(NOTES, ArrayAttr([])))]
