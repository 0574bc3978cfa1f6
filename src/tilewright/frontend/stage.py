"""The input stage: from any valid program to the core form of docs/stages.md.

Most programs have few of the ops that it lowers. So a pass that is listed with the ops it is for is not run,
or even imported, unless the module holds one of them.
"""

from dataclasses import dataclass, field, replace
from importlib import import_module

from xdsl.dialects.builtin import ModuleOp

from tilewright.frontend.checks.insert import InsertChecks
from tilewright.frontend.core import RequireCoreForm
from tilewright.frontend.generalize import Generalize
from tilewright.frontend.inline import Inline
from tilewright.frontend.lower.elementwise import ElementwiseToGeneric
from tilewright.frontend.lower.odd_integers import WidenOddIntegers
from tilewright.frontend.ranks import ResolveRanks
from tilewright.frontend.signatures import RecordSignatures
from tilewright.frontend.storage import MakeSignless, StoreAsIntegers
from tilewright.ir.passes import Pass, walk

_BLOCKS = "^"
"""Stands in a list of ops for a region of several blocks."""
_FORMULAS = "arith.subui_extended arith.flush_denormals"
_RESHAPES = "tensor.expand_shape tensor.collapse_shape tensor.cast tensor.reshape"


@dataclass(frozen=True)
class OnDemand(Pass):
    name: str  # type: ignore[misc]
    path: str
    """The module below `frontend`, and the class in it."""
    ops: str
    """How the names of the ops that it is for begin."""
    present: set[str] = field(default_factory=set)
    """The names of the module's ops, or nothing if they are not known."""
    is_first: bool = True
    """If it is not, the pass before it is of this kind too, and has left `present` up to date."""

    def load(self) -> type[Pass]:
        module, _, name = self.path.rpartition(".")
        return getattr(import_module(f"tilewright.frontend.{module}"), name)  # type: ignore[no-any-return]

    def run(self, module: ModuleOp) -> None:
        if self.is_first or not self.present:
            self.present.clear()
            ops = walk(module)
            self.present.update([op.name for op in ops])
            self.present.update(
                _BLOCKS for op in ops for each in op.regions if each.first_block is not each.last_block
            )
        prefixes = tuple(self.ops.split())
        if any(name.startswith(prefixes) for name in self.present):
            self.present.clear()
            self.load()().run(module)


def passes() -> list[Pass]:
    listed = [
        # Functions: what callers see is fixed before any type changes.
        OnDemand("bindings-to-arguments", "bindings.BindingsToArguments", "hal.interface."),
        RecordSignatures(),
        OnDemand("assert-expectations", "lower.expectations.AssertExpectations", "check."),
        OnDemand("lift-cf-to-scf", "lower.branches.StructureBranches", _BLOCKS),
        Inline(),
        ResolveRanks(),
        MakeSignless(),
        # These make ops that are checked like the user's own.
        OnDemand("lower-affine-control", "lower.affine.LowerAffineControl", "affine."),
        OnDemand("lower-scf", "lower.loops.LowerLoops", "scf. memref.alloca_scope flow.dispatch.region"),
        OnDemand("lower-flow", "lower.flow.LowerFlow", "flow.tensor. util."),
        OnDemand("lower-memrefs", "lower.memrefs.LowerMemrefs", "memref. bufferization. ub."),
        Generalize(),
        ElementwiseToGeneric(),
        # Only scalars are computed on by now. After these, all have types that the targets know.
        OnDemand("expand-arithmetic", "lower.arithmetic.ExpandArithmetic", _FORMULAS),
        OnDemand("lower-complex", "lower.complex.LowerComplex", "complex."),
        WidenOddIntegers(),
        StoreAsIntegers(),
        OnDemand("lower-globals", "lower.state.LowerGlobals", "util.global util.initializer ml_program."),
        InsertChecks(),
        # These check the ops they replace, and what they make is in bounds by construction.
        OnDemand("lower-tensors", "lower.tensors.LowerTensors", "tensor."),
        OnDemand("lower-reshapes", "lower.reshapes.LowerReshapes", _RESHAPES),
        OnDemand("lower-packing", "lower.packing.LowerPacking", "linalg.pack linalg.unpack"),
        OnDemand("decompose-softmax", "lower.softmax.DecomposeSoftmax", "linalg.softmax"),
        OnDemand("lower-attention", "lower.attention.LowerAttention", "tm_tensor.attention iree_linalg_ext."),
        OnDemand("lower-scans", "lower.scan.LowerScans", "tm_tensor.scan iree_linalg_ext.scan"),
        OnDemand("lower-gathers", "lower.gather.LowerGathers", "tensor.gather iree_linalg_ext.gather"),
        OnDemand(
            "lower-scatters", "lower.scatter.LowerScatters", "tensor.scatter tm_tensor. iree_linalg_ext."
        ),
        OnDemand("lower-ffts", "lower.fft.LowerFfts", "iree_linalg_ext.fft"),
        OnDemand("lower-sorts", "lower.sort.LowerSorts", "tm_tensor. iree_linalg_ext."),
        OnDemand("prune-checks", "checks.prune.PruneChecks", "cf.assert"),
        RequireCoreForm(),
    ]
    for number, step in enumerate(listed[1:], 1):
        if isinstance(step, OnDemand) and isinstance(previous := listed[number - 1], OnDemand):
            listed[number] = replace(step, present=previous.present, is_first=False)
    return listed
