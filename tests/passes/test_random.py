"""Seeded random programs do the same before and after each pass."""

import numpy as np
import pytest
from passes import programs
from passes.harness import after, assert_preserved, assert_valid_upstream, interpreted

from tilewright.codegen.addressing.flatten_memrefs import FlattenMemrefs
from tilewright.codegen.addressing.normalize_memrefs import NormalizeMemrefs
from tilewright.codegen.addressing.resolve_descriptors import ResolveBufferDescriptors
from tilewright.codegen.buffers.promote_subviews import PromoteSubviews
from tilewright.codegen.lowering.lower_affine import LowerAffine
from tilewright.codegen.tasks.coalesce import CoalesceLoops
from tilewright.codegen.tasks.outline import OutlineCompute
from tilewright.codegen.tiling.tile_linalg import TileLinalg
from tilewright.elements import DTYPES

COMPILED_SEEDS = 1
"""How many seeds of each kind are compiled too, which takes far longer than interpreting them."""

LOW_FORM = [ResolveBufferDescriptors(allow_unresolved=True), FlattenMemrefs(), LowerAffine()]


@pytest.mark.parametrize("seed", range(20))
def test_descriptors_agree_with_numpy(seed):
    source, arguments, view = programs.views(seed)
    rewritten = assert_preserved(source, LOW_FORM, arguments, compile=seed < COMPILED_SEEDS)
    assert "subview" not in rewritten
    *numbers, _, _, copied = interpreted(rewritten, arguments)
    assert numbers == [view.flat[0], *view.shape, *(stride // 8 for stride in view.strides)]
    np.testing.assert_array_equal(copied, view)


@pytest.mark.parametrize("seed", range(24))
def test_coalescing(seed):
    source, arguments = programs.loop_nest(seed)
    rewritten = assert_preserved(source, [CoalesceLoops()], arguments, compile=seed < COMPILED_SEEDS)
    assert rewritten.count("scf.for") + rewritten.count("scf.parallel") == 1
    assert "divsi" not in rewritten and "remsi" not in rewritten


@pytest.mark.parametrize("seed", range(20))
def test_coalescing_affine_loops(seed):
    source, arguments = programs.affine_nest(seed)
    rewritten = assert_preserved(source, [CoalesceLoops()], arguments, compile=seed < COMPILED_SEEDS)
    assert rewritten.count("affine.for") == 1 and "affine.load" in rewritten


@pytest.mark.parametrize(
    ("combine", "element", "values"),
    [
        *((name, "f32", [-3, -2, -1]) for name in ("maximumf", "maxnumf", "mulf")),
        *((name, "f32", [3, 2, 1]) for name in ("minimumf", "minnumf")),
        ("addf", "f32", [-0.0]),
        *((name, "i8", [-3, -2, -1]) for name in ("maxsi", "minui", "andi", "muli")),
        *((name, "i8", [3, 2, 1]) for name in ("minsi", "maxui", "ori", "xori")),
    ],
)
def test_padding_is_neutral(combine, element, values):
    a, b = f"memref<5x7x{element}>", f"memref<5x{element}>"
    source = f"func.func @main(%a: {a}, %b: {b}) {{ linalg.reduce {{ arith.{combine} }} ins(%a : {a}) outs(%b : {b}) dimensions = [1] return }}"
    rewritten = after(source, TileLinalg((2, 3)), PromoteSubviews())
    assert "linalg.fill" in rewritten
    arguments = [np.resize(np.array(values, DTYPES[element]), shape) for shape in ((5, 7), 5)]
    assert interpreted(rewritten, arguments)[1].tobytes() == interpreted(source, arguments)[1].tobytes()


@pytest.mark.parametrize("seed", range(15))
def test_normalization(seed):
    source, arguments = programs.layouts(seed)
    rewritten = assert_preserved(source, [NormalizeMemrefs()], arguments, compile=seed < COMPILED_SEEDS)
    assert "f32, #map" not in rewritten
    np.testing.assert_array_equal(interpreted(rewritten, arguments)[1], arguments[0])


@pytest.mark.parametrize("seed", range(15))
def test_tiling_promotion_and_outlining(seed):
    source, arguments = programs.linalg_op(seed)
    promote = PromoteSubviews(dynamic_buffers=seed % 5 == 4, operands=(0, 2) if seed % 7 == 6 else ())
    passes = [TileLinalg((2, 3, 4)), promote, *[OutlineCompute("all")] * (seed % 2)]
    rewritten = assert_preserved(source, passes, arguments, compile=seed < COMPILED_SEEDS)
    assert "memref.view" in rewritten


@pytest.mark.parametrize("seed", range(6))
def test_tiling_tensors(seed):
    source, arguments = programs.linalg_op(seed, "tensor")
    rewritten = assert_preserved(source, [TileLinalg((3, 0, 2))], arguments, compile=seed < COMPILED_SEEDS)
    assert "tensor.insert_slice" in rewritten


def test_mlir_accepts_what_the_passes_make():
    kinds = [
        (programs.views, LOW_FORM),
        (programs.loop_nest, [CoalesceLoops()]),
        (programs.affine_nest, [CoalesceLoops()]),
        (programs.layouts, [NormalizeMemrefs()]),
        (programs.linalg_op, [TileLinalg((2, 3, 4)), PromoteSubviews(), OutlineCompute("all")]),
        (lambda seed: programs.linalg_op(seed, "tensor"), [TileLinalg((3, 0, 2))]),
    ]
    assert_valid_upstream([after(make(seed)[0], *passes) for make, passes in kinds for seed in range(6)])
