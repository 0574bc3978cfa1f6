"""Every stage and its passes, in the order a program flows. docs/stages.md shows the IR between them."""

from importlib import import_module
from typing import Protocol, cast

from xdsl.dialects.builtin import ModuleOp

from tilewright.codegen import legalize
from tilewright.codegen.addressing.flatten_memrefs import FlattenMemrefs
from tilewright.codegen.addressing.normalize_memrefs import NormalizeMemrefs
from tilewright.codegen.addressing.resolve_descriptors import ResolveBufferDescriptors
from tilewright.codegen.buffers.bufferize import Bufferize
from tilewright.codegen.buffers.expand_copies import ExpandStridedCopies
from tilewright.codegen.buffers.merge_loops import MergeLoops
from tilewright.codegen.buffers.microkernels import CallMicrokernels
from tilewright.codegen.buffers.pack_operands import PackOperands
from tilewright.codegen.lowering.lower_affine import LowerAffine
from tilewright.codegen.lowering.to_loops import LinalgToLoops
from tilewright.codegen.strategy import SelectStrategy
from tilewright.codegen.tasks.coalesce import CoalesceLoops
from tilewright.codegen.tasks.outline import OutlineCompute
from tilewright.codegen.tasks.plan_scratch import PlanScratch
from tilewright.codegen.tasks.serialize_loops import SerializeInnerLoops
from tilewright.codegen.tiling.prefetch_panels import PrefetchPanels
from tilewright.codegen.tiling.prefetch_rows import PrefetchRows
from tilewright.codegen.tiling.tile import Tile
from tilewright.codegen.vectorize import Vectorize
from tilewright.dialects import hal
from tilewright.dispatch.bind import BindWorkspace
from tilewright.dispatch.deduplicate import Deduplicate
from tilewright.dispatch.form import FormDispatches
from tilewright.dispatch.hoist_sizes import HoistSizes
from tilewright.dispatch.host import BuildHostProgram
from tilewright.dispatch.materialize import Materialize
from tilewright.dispatch.merge_elementwise import MergeElementwise
from tilewright.dispatch.order_updates import OrderUpdates
from tilewright.dispatch.plan_memory import PlanMemory
from tilewright.dispatch.tie_state import TieState
from tilewright.errors import Error
from tilewright.frontend import stage as frontend
from tilewright.frontend.lower.plain_layouts import PlainLayouts
from tilewright.frontend.lower.vectors import LowerVectors
from tilewright.graph.avoid_divisions import AvoidDivisions
from tilewright.graph.canonicalize import CanonicalizeGenerics
from tilewright.graph.channels_last import ChannelsLast
from tilewright.graph.drop_unit_dims import DropUnitDims
from tilewright.graph.fill_borders import FillBorders
from tilewright.graph.fold_constants import FoldConstants
from tilewright.graph.fold_scales import FoldScales
from tilewright.graph.fuse_elementwise import FuseElementwise
from tilewright.graph.hoist_invariants import HoistInvariants
from tilewright.graph.narrow_to_slices import NarrowToSlices
from tilewright.graph.pack_weights import PackWeights
from tilewright.graph.prepare_operands import PrepareOperands
from tilewright.graph.propagate_reshapes import PropagateReshapes
from tilewright.graph.separate_bias import SeparateBias
from tilewright.graph.skip_zeros import SkipZeros
from tilewright.graph.split_reductions import SplitReductions
from tilewright.graph.widen_accumulators import WidenAccumulators
from tilewright.graph.winograd import Winograd
from tilewright.ir.passes import Observer, Pass, run_passes
from tilewright.ir.simplify import RemoveUnused, Simplify
from tilewright.machine import Machine
from tilewright.options import Options
from tilewright.runtime.module import Executable
from tilewright.targets.cpu import description as cpu

STAGES = ("input", "graph", "dispatch", "codegen")


def input_passes(options: Options) -> list[Pass]:
    return [*frontend.passes(), LowerVectors(), PlainLayouts(), NormalizeMemrefs(required=True)]


def graph_passes(options: Options) -> list[Pass]:
    fuse = [
        CanonicalizeGenerics(),
        PropagateReshapes(),
        Simplify(),
        CanonicalizeGenerics(),
        FuseElementwise(),
        CanonicalizeGenerics(),
    ]
    passes = [
        Simplify(),
        DropUnitDims(),
        Simplify(),
        NarrowToSlices(),
        Simplify(),
        # Before fusion, which would mix what is constant with what is not.
        FoldConstants(),
        WidenAccumulators(),
        SeparateBias(),
        SkipZeros(),
        *fuse,
        FoldConstants(grow=True),
        FoldScales(),
        AvoidDivisions(),
        HoistInvariants(),
    ]
    if (machine := backend_of(options).machine(options)) is not None and not options.microkernels:
        passes += [
            # Leaves transposes for fusion to fold away.
            ChannelsLast(machine),
            *([Winograd()] if options.winograd else []),
            SplitReductions(machine),
            *fuse,
            PrepareOperands(machine),
            FoldConstants(),
            # Last, since the panels' width follows from each product's final shape and layout.
            PackWeights(machine),
            FillBorders(),
        ]
    return [*passes, CanonicalizeGenerics(), Simplify()]


def dispatch_passes(options: Options) -> list[Pass]:
    return [
        HoistSizes(),
        Materialize(),
        OrderUpdates(),
        FormDispatches(),
        MergeElementwise(),
        TieState(),
        BuildHostProgram(),
        Simplify(),
        PlanMemory(),
        # While every offset is still a push constant, so that dispatches which differ only there are equal.
        Deduplicate(),
        BindWorkspace(),
        Simplify(),
    ]


def codegen_passes(options: Options) -> list[Pass]:
    """A target with its own code generator is handed the CPU's too, for the dispatches that it leaves."""
    on_cpu = cpu_passes(options, cpu.machine(options))
    return on_cpu if options.target == "cpu" else backend_of(options).passes(options, on_cpu)


def cpu_passes(options: Options, machine: Machine) -> list[Pass]:
    return [
        Bufferize(),
        *([CallMicrokernels(provided=options.external_kernels)] if options.microkernels else []),
        ExpandStridedCopies(),
        MergeLoops(),
        PackOperands(machine),
        SelectStrategy(machine),
        PrefetchRows(machine),
        PrefetchPanels(machine),
        Tile(),
        # After tiling: a buffer with a packed layout has no subviews, but can be made smaller.
        NormalizeMemrefs(required=True),
        PlanScratch(machine),
        # Only the loops over thread tiles: in a hot loop, recovering indices would cost more than the work.
        CoalesceLoops(parallel_only=True) if options.coalesce else SerializeInnerLoops(),
        OutlineCompute(strategy=options.outline),
        ResolveBufferDescriptors(allow_unresolved=True),
        # While a body is still one scalar op for each op of the source, before unrolling multiplies it.
        *legalize.passes(machine),
        Vectorize(),
        LinalgToLoops(),
        FlattenMemrefs(),
        LowerAffine(),
        RemoveUnused(),
    ]


def stages(module: ModuleOp, options: Options, until: str = "codegen") -> dict[str, list[Pass]]:
    """The stages that a module still needs. One that already has dispatches resumes after them."""
    passes = dict(zip(STAGES, (input_passes, graph_passes, dispatch_passes, codegen_passes)))
    first = "codegen" if any(isinstance(op, hal.ExportOp) for op in module.ops) else "input"
    return {name: passes[name](options) for name in STAGES[STAGES.index(first) : STAGES.index(until) + 1]}


def lower(
    module: ModuleOp, options: Options, until: str = "codegen", observer: Observer | None = None
) -> None:
    for passes in stages(module, options, until).values():
        run_passes(passes, module, observer)


def build(module: ModuleOp, options: Options, observer: Observer | None = None) -> Executable:
    lower(module, options, observer=observer)
    return backend_of(options).build(module, options)


def emit(module: ModuleOp, options: Options, kind: str) -> str:
    lower(module, options)
    return backend_of(options).emit(module, options, kind)


class Backend(Protocol):
    """What `targets/<name>/backend.py` provides."""

    def machine(self, options: Options) -> Machine | None:
        """The processor to tune the shared passes for; None for a target with its own `passes`."""

    def passes(self, options: Options, on_cpu: list[Pass]) -> list[Pass]: ...

    def build(self, module: ModuleOp, options: Options) -> Executable: ...

    def emit(self, module: ModuleOp, options: Options, kind: str) -> str: ...


def backend_of(options: Options) -> Backend:
    if options.target == "reference":
        raise Error("the reference target interprets a program as it is written, so it has no stages or code")
    return cast(Backend, import_module(f"tilewright.targets.{options.target}.backend"))
