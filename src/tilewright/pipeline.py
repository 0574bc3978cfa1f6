"""The stages, in the order a program flows. docs/stages.md shows the IR between them.

The passes of `graph` and `dispatch` are listed here, those of `input` in frontend/stage.py, and those of
`codegen` in codegen/stage.py for a CPU and in targets/<name>/backend.py for the others.
"""

from functools import partial

from xdsl.dialects.builtin import ModuleOp

from tilewright.codegen.addressing.normalize_memrefs import NormalizeMemrefs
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
from tilewright.dispatch.units import OnUnits
from tilewright.frontend import stage as frontend
from tilewright.frontend.lower.plain_layouts import PlainLayouts
from tilewright.frontend.lower.vectors import LowerVectors
from tilewright.graph.algorithms.avoid_divisions import AvoidDivisions
from tilewright.graph.algorithms.fold_scales import FoldScales
from tilewright.graph.algorithms.hoist_invariants import HoistInvariants
from tilewright.graph.algorithms.skip_zeros import SkipZeros
from tilewright.graph.algorithms.split_reductions import SplitReductions
from tilewright.graph.algorithms.strassen import Strassen
from tilewright.graph.algorithms.winograd import Winograd
from tilewright.graph.algorithms.winograd.gradient import WinogradGradients
from tilewright.graph.attention.bound_caches import BoundCaches
from tilewright.graph.attention.find import FindAttention
from tilewright.graph.attention.prepare import DecomposeAttention
from tilewright.graph.fusion.canonicalize import CanonicalizeGenerics
from tilewright.graph.fusion.fuse_elementwise import FuseElementwise
from tilewright.graph.fusion.propagate_reshapes import PropagateReshapes
from tilewright.graph.layouts.channels_last import ChannelsLast
from tilewright.graph.layouts.fill_borders import FillBorders
from tilewright.graph.layouts.pack_weights import PackWeights
from tilewright.graph.layouts.prepare_operands import PrepareOperands
from tilewright.graph.quantization.find import FindQuantized
from tilewright.graph.quantization.narrow import NarrowWeights
from tilewright.graph.simplification.drop_unit_dims import DropUnitDims
from tilewright.graph.simplification.fold_constants import FoldConstants
from tilewright.graph.simplification.narrow_to_slices import NarrowToSlices
from tilewright.graph.simplification.separate_bias import SeparateBias
from tilewright.graph.simplification.update_through_views import UpdateThroughViews
from tilewright.graph.simplification.widen_accumulators import WidenAccumulators
from tilewright.ir.folding.simplify import Simplify
from tilewright.ir.passes import Observer, Pass, run_passes
from tilewright.ir.program import functions
from tilewright.jobs import compile_units, workers
from tilewright.jobs.tune import tuned
from tilewright.options import Options
from tilewright.runtime.collection import without_collection
from tilewright.runtime.module import Executable
from tilewright.runtime.progress import Report
from tilewright.targets import TARGETS, target_of

STAGES = ("input", "graph", "dispatch", "codegen")

_OPS_FOR_A_UNIT, _MOST_GUESSED_UNITS = 30, 48
"""A guess at the distinct units in a model, made early so that workers start while the first stages run."""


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
    machine = None if options.microkernels else target_of(options).backend.machine(options)

    def narrow(rows_only: bool) -> list[Pass]:
        return [NarrowWeights(options.weights, machine, rows_only)] if options.weights else []

    passes = [
        Simplify(),
        UpdateThroughViews(),
        DropUnitDims(),
        Simplify(),
        NarrowToSlices(),
        Simplify(),
        WidenAccumulators(),
        FindQuantized(machine, quantize_activations=options.weights in ("int8", "int4")),
        # Before fusion, which would mix what is constant with what is not.
        FoldConstants(),
        DecomposeAttention(every=machine is None),
        SeparateBias(),
        SkipZeros(),
        # While sums are whole, and so that quantizing the activations fuses with what makes them.
        *narrow(rows_only=machine is not None),
        # Before fusion, which may split the loop over keys, or store what attention can read in place.
        *([FindAttention()] if machine else []),
        *fuse,
        # Before a mask that is a formula of positions becomes a constant.
        *([FindAttention()] if machine else []),
        FoldConstants(grow=True),
        FoldScales(),
        AvoidDivisions(),
        HoistInvariants(),
    ]
    if machine is not None:
        passes += [
            *([WinogradGradients(machine)] if options.winograd else []),
            # Leaves transposes for fusion to fold away.
            ChannelsLast(machine),
            *([Winograd(machine)] if options.winograd and not options.weights else []),
            *([Strassen(machine)] if options.strassen and not options.weights else []),
            SplitReductions(machine),
            *fuse,
            # Convolutions, now that their scales are folded in and their channels last.
            *([FoldConstants(), *narrow(rows_only=False)] if options.weights else []),
            PrepareOperands(machine, may_flush=options.weights == "bf16"),
            FoldConstants(),
            # Last, since the panels' width follows from each product's final shape and layout.
            PackWeights(machine),
            FillBorders(),
            BoundCaches(),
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
        # Only to save time: a repeated layer then leaves nothing but calls for the passes that follow.
        Deduplicate(),
        Simplify(),
        PlanMemory(),
        # While every offset is still a push constant, so that dispatches which differ only there are equal.
        Deduplicate(),
        BindWorkspace(),
        Simplify(),
    ]


def codegen_passes(options: Options) -> list[Pass]:
    """What `build` does to each unit, as passes on the whole program, whose IR can be shown in between."""
    target = target_of(options)
    return target.backend.program_passes(options) + [
        OnUnits(step, name, target.backend.units)
        for name in target.unit_targets
        for step in TARGETS[name].backend.unit_passes(options)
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


def build(
    module: ModuleOp,
    options: Options,
    observer: Observer | None = None,
    cache: bool = False,
    report: Report = lambda step, share: None,
) -> Executable:
    """`observer` sees the passes on the whole program. `report` is told of those, and of each unit."""

    def observe(step: Pass, module: ModuleOp, seconds: float) -> None:
        report(step.name, None)
        if observer is not None:
            observer(step, module, seconds)

    target = target_of(options)
    backend = target.backend
    with without_collection():
        if target.unit_targets:
            ops = sum(len(block.ops) for each in functions(module) for block in each.body.blocks)
            workers.expect(min(ops // _OPS_FOR_A_UNIT, _MOST_GUESSED_UNITS))
        lower(module, options, "dispatch", observe)
        run_passes(backend.program_passes(options), module, observe)
        units = backend.units(module)
    link = partial(backend.link, module, options=options)
    code = compile_units(units, options, cache, report)
    return link(tuned(code, link, options, cache, report) if options.tune else code)


def emit(module: ModuleOp, options: Options, kind: str) -> str:
    lower(module, options)
    return target_of(options).backend.emit(module, options, kind)
