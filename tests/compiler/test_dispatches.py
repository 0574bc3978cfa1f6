"""What is fused, shared and planned, read from the IR after `dispatch`."""

import numpy as np
import pytest
from programs import WORKLOADS, Program, lowered, named, normal, whole_numbers

import tilewright
from tilewright.codegen.schedule import Level, Schedule
from tilewright.frontend.parse import parse
from tilewright.ir.forms.printer import to_text
from tilewright.options import Options
from tilewright.pipeline import STAGES, lower


def counts(source, **options):
    module = lowered(source, "dispatch", **options)
    return len(named(module, "hal.executable.export")), len(named(module, "hal.dispatch"))


def test_the_chain_is_one_dispatch_called_three_times_with_offsets():
    module = lowered(WORKLOADS / "chain_f32_256.mlir", "dispatch")
    assert [len(named(module, name)) for name in ("hal.executable.export", "hal.dispatch")] == [1, 3]
    offsets = {op.results[0] for op in named(module, "hal.interface.constant.load")}
    assert offsets & {op.byte_offset for op in named(module, "hal.interface.binding.subspan")}


@pytest.mark.parametrize("workload", ["dense_tanh_f32", "matmul_bf16_truncf", "softmax_f32", "layernorm_f32"])
def test_a_fusable_workload_is_one_dispatch(workload):
    # A processor with the bf16 instruction would also search the operands for subnormal numbers.
    assert counts(WORKLOADS / f"{workload}.mlir", cpu="znver3") == (1, 1)


@pytest.mark.parametrize("target", ["cpu", "vmvx", "aie"])
def test_a_product_stores_what_comes_before_its_activation_too(target):
    x, w, bias = whole_numbers(37, 20), whole_numbers(20, 50), whole_numbers(50)
    program = Program()
    product = program.matmul(program.argument(x), program.argument(w))
    before = program.generic("ij,j->ij", [product, program.argument(bias)], "%r = arith.addf %a, %b : f32")
    after = program.generic("ij->ij", [before], "%r = math.absf %a : f32")
    source = program.text(product, before, after)
    assert counts(source) == (1, 1)
    assert [len(op.results) for op in named(lowered(source, "dispatch"), "linalg.generic")] == [1, 1, 2]
    results = program.run(product, before, after, target=target)
    np.testing.assert_array_equal(results, [x @ w, x @ w + bias, abs(x @ w + bias)])


def test_attention_is_one_dispatch():
    program = Program()
    q, k, v = (program.argument(normal(*shape)) for shape in ((4, 96, 32), (4, 32, 96), (4, 96, 32)))
    assert counts(program.text(program.matmul(program.softmax(program.matmul(q, k)), v))) == (1, 1)


def test_a_product_and_a_square_stay_different():
    x, y = whole_numbers(9, 5), whole_numbers(5, 9).T.copy()
    program = Program()
    a, b = program.argument(x), program.argument(y)
    results = [
        program.generic("ij,ij->ij", pair, "%r = arith.mulf %a, %b : f32")
        for pair in ([a, b], [a, a], [b, b])
    ]
    assert counts(program.text(*results)) == (2, 3)
    np.testing.assert_array_equal(program.run(*results), [x * y, x * x, y * y])


def test_the_workspace_holds_only_what_is_live():
    program = Program()
    x = weights = program.argument(np.roll(np.eye(64, dtype=np.float32), 1, 0))
    for _ in range(9):
        x = program.matmul(x, weights)
    [workspace] = named(lowered(program.text(x), "dispatch"), "tw.workspace")
    assert workspace.results[0].type.get_shape() == (2 * 64 * 64 * 4,)
    np.testing.assert_array_equal(program.run(x), np.roll(np.eye(64), 10, 0))


def test_slices_of_one_reshape_may_feed_one_op():
    x = whole_numbers(120)
    program = Program()
    flat = program.argument(x)
    rows = program.op(
        (4, 30),
        "f32",
        f"tensor.expand_shape {flat.name} [[0, 1]] output_shape [4, 30] : {flat.type} into RESULT",
    )
    parts = [program.extract(rows, (0, start), (4, 10)) for start in (0, 10, 20)]
    result = program.generic(
        "ij,ij,ij->ij", parts, "%p = arith.mulf %a, %b : f32\n%r = arith.subf %p, %c : f32"
    )
    a, b, c = np.split(x.reshape(4, 30), 3, 1)
    np.testing.assert_array_equal(program.run(result), a * b - c)


def test_an_empty_tensor_behind_a_dynamic_type():
    program = Program()
    x = program.argument(np.zeros((13, 0, 32), np.float32))
    hidden = program.op((13, "?", 32), "f32", f"tensor.cast {x.name} : {x.type} to RESULT")
    assert program.run(program.op(hidden.shape, "f32", f"math.exp {hidden.name} : RESULT")).shape == (
        13,
        0,
        32,
    )


@pytest.mark.parametrize("stage", STAGES)
def test_every_stage_prints_and_parses_back(stage):
    text = to_text(lowered(WORKLOADS / "dense_tanh_f32.mlir", stage))
    assert to_text(parse(text, compilable=False)) == text


@pytest.mark.parametrize(
    "workload",
    [
        "matmul_f32_1024",
        "matmul_bf16_512x512x4096",
        "dense_tanh_f32",
        "matvec_f32_4096",
        "softmax_f32",
        "layernorm_f32",
        "transpose_f32",
    ],
)
def test_64_threads_get_balanced_tiles(workload):
    schedules = []

    def observe(step, module, _):
        if step.name == "select-strategy":
            schedules.extend(map(Schedule.of, named(module, "linalg.generic")))

    lower(parse(WORKLOADS / f"{workload}.mlir"), Options(cpu="znver4", threads=64), observer=observe)
    schedule = max(schedules, key=lambda schedule: np.prod(schedule.extents))
    extents = np.array(schedule.extents)
    tile = np.where(schedule.tile(Level.THREADS), schedule.tile(Level.THREADS), extents)
    busiest = np.ceil(np.ceil(extents / tile).prod() / 64) * tile.prod()
    assert extents.prod() / 64 / busiest >= 0.8


def test_a_dynamic_size_known_to_be_one_is_not_taken_for_a_dropped_dimension():
    text = """
    func.func @main(%x: tensor<1x5x2x6xf64>, %start: tensor<?x5x1x?xf64>) -> tensor<?x5x3x?xf64> {
      %pair = tensor.empty() : tensor<1x2xf64>
      %sum = linalg.pooling_nhwc_sum ins(%x, %pair : tensor<1x5x2x6xf64>, tensor<1x2xf64>) outs(%start : tensor<?x5x1x?xf64>) -> tensor<?x5x1x?xf64>
      %one = tensor.empty() : tensor<1x1xf64>
      %same = linalg.pooling_nhwc_max ins(%sum, %one : tensor<?x5x1x?xf64>, tensor<1x1xf64>) outs(%sum : tensor<?x5x1x?xf64>) -> tensor<?x5x1x?xf64>
      %zero = arith.constant 0.0 : f64
      %padded = tensor.pad %same low[0, 0, 1, 1] high[0, 0, 1, 1] {
      ^bb0(%a: index, %b: index, %c: index, %d: index):
        tensor.yield %zero : f64
      } : tensor<?x5x1x?xf64> to tensor<?x5x3x?xf64>
      return %padded : tensor<?x5x3x?xf64>
    }"""
    x, start = whole_numbers(1, 5, 2, 6, element="f64"), whole_numbers(1, 5, 1, 6, element="f64")
    expected = np.pad(start + x.sum(2, keepdims=True), [(0, 0), (0, 0), (1, 1), (1, 1)])
    np.testing.assert_array_equal(tilewright.compile(text).main(x, start), expected)


@pytest.mark.parametrize("rows", ["?", "4099"])
def test_an_op_on_two_results_of_a_reduction_sees_the_one_that_is_also_returned(rows):
    row, matrix = f"tensor<{rows}xi32>", f"tensor<{rows}x65xi32>"
    module = tilewright.compile(
        f"""func.func @main(%x: {matrix}, %start: {row}) -> ({row}, {row}) {{
          %low, %high = linalg.generic {{iterator_types = ["parallel", "reduction"], indexing_maps = [
              affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>]}}
              ins(%x : {matrix}) outs(%start, %start : {row}, {row}) {{
          ^bb0(%element: i32, %least: i32, %most: i32):
            %less = arith.minsi %element, %least : i32
            %more = arith.maxsi %element, %most : i32
            linalg.yield %less, %more : i32, i32
          }} -> ({row}, {row})
          %range = arith.subi %high, %low : {row}
          return %low, %range : {row}, {row}
        }}""",
        threads=2,
    )
    x = whole_numbers(4099, 65, element="i32", limit=1000)
    low, spread = module.main(x, x[:, 0])
    np.testing.assert_array_equal(low, x.min(1))
    np.testing.assert_array_equal(spread, np.ptp(x, 1))


@pytest.mark.parametrize("period", [3, 5, 6])
@pytest.mark.parametrize("rows", ["?", "7"])
@pytest.mark.parametrize("combiner", ["addi", "maxsi"])
def test_an_operand_that_repeats_along_the_vector_loop(period, rows, combiner):
    left, right, result = f"tensor<{rows}x9xi32>", f"tensor<9x{period}xi32>", f"tensor<{rows}x131xi32>"
    module = tilewright.compile(
        f"""func.func @main(%a: {left}, %b: {right}, %start: {result}) -> {result} {{
          %r = linalg.generic {{iterator_types = ["parallel", "parallel", "reduction"], indexing_maps = [
              affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j mod {period})>,
              affine_map<(i, j, k) -> (i, j)>]}} ins(%a, %b : {left}, {right}) outs(%start : {result}) {{
          ^bb0(%x: i32, %y: i32, %out: i32):
            %product = arith.muli %x, %y : i32
            %next = arith.{combiner} %out, %product : i32
            linalg.yield %next : i32
          }} -> {result}
          return %r : {result}
        }}"""
    )
    a, b = whole_numbers(7, 9, element="i32"), whole_numbers(9, period, element="i32")
    terms = a[:, :, None] * b[:, np.arange(131) % period]
    expected = terms.sum(1) if combiner == "addi" else terms.max(1, initial=0)
    np.testing.assert_array_equal(module.main(a, b, np.zeros((7, 131), np.int32)), expected)
