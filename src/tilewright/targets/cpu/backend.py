"""The cpu target's last step: from the low form to machine code."""

from pathlib import Path
from typing import Literal

from xdsl.dialects.builtin import ModuleOp

from tilewright.errors import Error
from tilewright.frontend.signatures import signatures_of
from tilewright.options import Options
from tilewright.runtime.cpu import llvm
from tilewright.runtime.cpu.executable import CpuExecutable
from tilewright.targets.cpu.description import Cpu, cpu_of, machine
from tilewright.targets.cpu.program import initial_bytes, translate_program

__all__ = ["build", "emit", "machine", "write_shared_library"]

# The code arrives tiled, vectorized and unrolled, so LLVM only tidies it. Its code generator then
# hoists what is invariant and reduces the strength of address arithmetic.
_PASSES = ("sroa", "simplify_cfg", "instruction_combine", "simplify_cfg")


def build(module: ModuleOp, options: Options) -> CpuExecutable:
    cpu, signatures = cpu_of(options), signatures_of(module)
    text, program, globals = translate_program(module, signatures, cpu, options.threads)
    return CpuExecutable(
        program, _compile(text, cpu, "object"), [initial_bytes(op) for op in globals], signatures
    )


def emit(module: ModuleOp, options: Options, kind: str) -> str:
    """The optimised LLVM IR, or the assembly."""
    if kind not in ("llvm", "asm"):
        raise Error(f"the cpu target cannot emit '{kind}'; choose llvm, asm or shared")
    cpu = cpu_of(options)
    text, _, _ = translate_program(module, signatures_of(module), cpu, options.threads)
    return _compile(text, cpu, "llvm" if kind == "llvm" else "asm").decode()


def write_shared_library(module: ModuleOp, options: Options, path: Path) -> None:
    from tilewright.targets.cpu.library.link import write_library

    write_library(build(module, options), cpu_of(options).triple, path)


def _compile(text: str, cpu: Cpu, kind: Literal["object", "asm", "llvm"]) -> bytes:
    return llvm.translate(text, cpu.triple, cpu.processor.features, _PASSES, kind=kind)
