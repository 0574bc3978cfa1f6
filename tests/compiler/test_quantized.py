"""Quantized products against NumPy: those that a program spells out, and those that `weights=` asks for."""

import ml_dtypes
import numpy as np
import pytest
from cross import emulator, pretend
from programs import convolved, named, normal

import tilewright
from tilewright import driver, pipeline
from tilewright.importers.program import Program
from tilewright.ir.constants import constant_array
from tilewright.ir.forms.printer import to_text
from tilewright.options import Options
from tilewright.tensors import indexing, products, shapes, windows
from tilewright.tensors.core import cast, constant
from tilewright.tensors.types import FLOAT32

INT32, BF16 = np.dtype(np.int32), np.dtype(ml_dtypes.bfloat16)


def module_of(function, *arrays, dynamic=False):
    with Program() as program:
        inputs = [
            program.input(f"x{n}", ["rows", *x.shape[1:]] if dynamic else x.shape, x.dtype)
            for n, x in enumerate(arrays)
        ]
        return program.finish([function(*inputs)])


def compiled(function, *arrays, dynamic=False, **options):
    return driver.compile_with(
        module_of(function, *arrays, dynamic=dynamic), Options(**options), cache=False
    ).main


def graph(function, *arrays, **options):
    module = module_of(function, *arrays)
    pipeline.lower(module, Options(**options), "graph")
    return module


def stored_bytes(module):
    arrays = (constant_array(op.results[0]) for op in named(module, "arith.constant"))
    return sum(array.nbytes for array in arrays if array is not None)


def integers(low, high, *shape, dtype=np.int8):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def linear(x, weights):
    return products.contract(x, "mk", weights, "nk", "mn")


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


LIMITS = {"bf16": (0.0024, 2), "int8": (0.009, 1.07), "int4": (0.095, 0.57)}
"""The relative error for normal weights, and the bytes that one takes."""


@pytest.mark.parametrize("weights", LIMITS)
def test_weights_are_narrowed_for_any_number_of_rows(weights):
    w, x = normal(96, 128), normal(23, 128)
    limit, size = LIMITS[weights]
    main = compiled(lambda x: linear(x, constant(w)), x, dynamic=True, weights=weights)
    for rows in (1, 2, 7, 23):
        assert limit / 5 < error(main(x[:rows]), x[:rows] @ w.T) < limit * 1.2
    assert main(x[:0]).shape == (0, 96)
    assert stored_bytes(graph(lambda x: linear(x, constant(w)), x, weights=weights)) <= size * w.size


@pytest.mark.parametrize(("weights", "low", "high"), [("int8", -127, 127), ("int4", -8, 7)])
@pytest.mark.parametrize(
    ("m", "n", "k", "cpu"), [(1, 70, 64, "host"), (5, 32, 101, "host"), (1, 20, 80, "generic")]
)
def test_no_sum_saturates(weights, low, high, m, n, k, cpu):
    """Every weight and activation is at an end of its range, and all products have the same sign."""
    w, x = np.full((n, k), high, np.float32), np.ones((m, k), np.float32)
    w[:, ::16], w[::2] = low, low
    result = compiled(lambda x: linear(x, constant(w)), x, weights=weights, cpu=cpu)(x)
    np.testing.assert_allclose(result, x @ w.T, rtol=0.01)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_on_arm(weights, tmp_path):
    if not emulator.is_available("neoverse-n1"):
        pytest.skip("needs qemu-user and a cross compiler")
    w, x = normal(32, 64), normal(3, 64)
    module = module_of(lambda x: linear(x, constant(w)), x)
    executable = pipeline.build(module, Options(cpu="neoverse-n1", weights=weights))
    main = tilewright.Module(emulator.Emulated(executable, "neoverse-n1", tmp_path)).main
    assert error(main(x), x @ w.T) < 1.2 * LIMITS[weights][0]


def test_weights_of_seven_bits_are_multiplied_as_bytes():
    a, w = np.full((4, 64), 127, np.int8), integers(0, 2, 32, 64) * np.int8(-128) + np.int8(64)

    def model(a):
        return linear(cast(a, INT32) - 5, cast(constant(w), INT32))

    np.testing.assert_array_equal(compiled(model, a)(a), (a.astype(int) - 5) @ w.T)
    assert [op.kind.data for op in named(graph(model, a, cpu="haswell"), "tw.dot")] == ["u8i7x4"]


def test_an_activation_that_is_not_finite_shows_in_its_row():
    w, x = normal(64, 64), normal(4, 64)
    x[0, 5], x[1, 40], x[2] = np.nan, np.inf, 0
    result = compiled(lambda x: linear(x, constant(w)), x, weights="int4")(x)
    assert not np.isfinite(result[:2]).any() and not result[2].any() and np.isfinite(result[3]).all()


@pytest.mark.parametrize(
    ("weights", "cpu"), [*((weights, "haswell") for weights in LIMITS), ("bf16", "znver4")]
)
def test_a_tied_table_is_stored_once(weights, cpu):
    table, tokens = normal(96, 576), np.array([3, 95, 0, 77, 3])

    def model(tokens):
        rows = indexing.take(constant(table), 0, tokens)
        return shapes.concatenate([rows, products.matmul(rows, constant(table.T))], 1)

    limit, size = LIMITS[weights]
    with pretend.processor(cpu):
        result = compiled(model, tokens, weights=weights)(tokens)
    assert error(result[:, :576], table[tokens]) < 1.2 * limit
    assert error(result[:, 576:], table[tokens] @ table.T) < 1.7 * limit
    assert stored_bytes(graph(model, tokens, weights=weights, cpu=cpu)) <= 1.06 * size * table.size


def rounded(array):
    return array.astype(BF16).astype(np.float64)


def test_with_a_bf16_instruction_activations_are_rounded_too():
    w, v, x = normal(40, 64), normal(48, 40), normal(23, 64)

    def model(x):
        return linear(linear(x, constant(w)), constant(v))

    with pretend.processor("znver4"):
        main = compiled(model, x, dynamic=True, weights="bf16")
    for rows in (1, 6, 23):
        assert error(main(x[:rows]), rounded(rounded(x[:rows]) @ rounded(w).T) @ rounded(v).T) < 1e-4
    module = graph(model, x, weights="bf16", cpu="znver4")
    assert len(named(module, "tw.dot")) == len(named(module, "flow.tensor.bitcast")) == 2
    assert not named(graph(model, x[:1], weights="bf16", cpu="znver4"), "tw.dot")
    assert not named(graph(model, x, weights="bf16", cpu="haswell"), "arith.truncf")


def test_an_image_is_rounded_to_bf16_before_it_is_padded():
    image, filters = normal(1, 16, 9, 9), normal(32, 16, 3, 3)

    def model(image):
        window = windows.Window([3, 3], [1, 1], [1, 1], [(1, 1), (1, 1)])
        return windows.convolve(image, constant(filters), window)

    with pretend.processor("znver4"):
        result = compiled(model, image, weights="bf16")(image)
        [padding] = named(graph(model, image, weights="bf16"), "tensor.insert_slice")
    expected = convolved(np.pad(rounded(image), [(0, 0), (0, 0), (1, 1), (1, 1)]), rounded(filters))
    assert error(result, expected) < 1e-6
    assert str(padding.result.type.element_type) == "bf16"


@pytest.mark.parametrize("weights", ["bf16", "int4"])
def test_masks_and_the_scales_of_codes_are_no_weights(weights):
    mask = np.where(np.tri(48, 32), normal(48, 32), np.finfo(np.float32).min)
    codes, scales, rows = integers(-128, 128, 64, 32), normal(64, 32), np.array([0, 47])

    def model(rows):
        parts = [indexing.take(constant(table), 0, rows) for table in (mask, codes, scales)]
        return shapes.concatenate([parts[0], cast(parts[1], FLOAT32) * parts[2]], 1)

    expected = np.concatenate([mask[rows], codes[rows] * scales[rows]], 1)
    np.testing.assert_array_equal(compiled(model, rows, weights=weights)(rows), expected)


def test_weights_on_a_target_with_no_decoding_kernel():
    w, x = normal(40, 64), normal(3, 64)
    main = compiled(lambda x: linear(x, constant(w)), x, weights="int4", target="vmvx")
    assert 0.02 < error(main(x), x @ w.T) < 0.12


def test_an_unknown_type_of_weights_is_refused():
    with pytest.raises(tilewright.Error, match="weights must be None, bf16, int8 or int4, not 'int3'"):
        tilewright.compile("func.func @main() { return }", weights="int3")


def per_tensor():
    codes = integers(-128, 128, 192, 64)
    return lambda: cast(constant(codes), FLOAT32) * 0.25, codes * 0.25, 1


def per_channel_with_zero_points():
    codes, zero, scale = (
        integers(0, 256, 192, 64, dtype=np.uint8),
        integers(0, 256, 192, 1, dtype=np.uint8),
        normal(192, 1),
    )

    def weights():
        return cast(cast(constant(codes), INT32) - cast(constant(zero), INT32), FLOAT32) * constant(scale)

    return weights, (codes.astype(int) - zero) * scale, 1.1


def nibbles_in_blocks():
    packed, zero, scale = (
        integers(0, 256, 192, 2, 16, dtype=np.uint8),
        integers(0, 16, 192, 2, 1),
        normal(192, 2, 1),
    )

    def weights():
        bytes = shapes.reshape(constant(packed), [192, 2, 16, 1])
        codes = shapes.reshape(shapes.concatenate([bytes & 15, bytes >> 4], 3), [192, 2, 32])
        return shapes.reshape(
            (cast(codes, FLOAT32) - cast(constant(zero), FLOAT32)) * constant(scale), [192, 64]
        )

    codes = np.stack([packed & 15, packed >> 4], -1).reshape(192, 2, 32)
    return weights, ((codes.astype(int) - zero) * scale).reshape(192, 64), 0.66


def ragged_blocks_with_offsets():
    codes, scale, offset = (
        integers(-8, 8, 192, 3, 24),
        normal(192, 3, 1),
        normal(192, 1, 3).reshape(192, 3, 1),
    )

    def weights():
        whole = shapes.reshape(cast(constant(codes), FLOAT32) * constant(scale) + constant(offset), [192, 72])
        return shapes.narrow(whole, 1, 0, 64)

    return weights, (codes * scale + offset).reshape(192, 72)[:, :64], 0.95


def blocks_across_the_sum():
    codes, scale = integers(-128, 128, 6, 32, 64), normal(6, 1, 64)

    def weights():
        return shapes.reshape(cast(constant(codes), FLOAT32) / constant(scale), [192, 64])

    return weights, (codes / scale).reshape(192, 64), 1.2


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    "form",
    [
        per_tensor,
        per_channel_with_zero_points,
        nibbles_in_blocks,
        ragged_blocks_with_offsets,
        blocks_across_the_sum,
    ],
)
def test_dequantization_by_hand_keeps_its_codes_and_rounds_no_activation(form, rows):
    (weights, values, size), x = form(), normal(rows, 64)
    assert error(compiled(lambda x: linear(x, weights()), x)(x), x @ values.T) < 1e-6
    assert stored_bytes(graph(lambda x: linear(x, weights()), x)) <= size * values.size


@pytest.mark.parametrize("form", [per_channel_with_zero_points, nibbles_in_blocks])
def test_codes_with_zero_points_meet_quantized_activations_on_request(form):
    (weights, values, _), x = form(), normal(3, 64)
    result = compiled(lambda x: linear(x, weights()), x, weights="int4")(x)
    assert 1e-6 < error(result, x @ values.T) < 0.01


def test_codes_that_are_arguments_are_decoded_inside_a_product_with_one_row():
    x, codes, scale = normal(1, 64), integers(-128, 128, 40, 2, 32), normal(40, 2, 1)

    def model(x, codes, scale):
        return linear(x, shapes.reshape(cast(codes, FLOAT32) * scale, [40, 64]))

    expected = x @ (codes * scale).reshape(40, 64).T
    assert error(compiled(model, x, codes, scale)(x, codes, scale), expected) < 1e-6
    [cast_in] = named(graph(model, x, codes, scale), "arith.sitofp")
    assert any(cast_in.parent_op().reductions)


def test_a_rounding_that_would_show_is_kept():
    codes, scale, x = integers(-128, 128, 96, 64), normal(96, 1), normal(5, 64)

    def model(x):
        return linear(x, cast(cast(cast(constant(codes), FLOAT32) * constant(scale), BF16), FLOAT32))

    assert error(compiled(model, x)(x), x @ (codes * scale).astype(BF16).astype(float).T) < 1e-6
    assert stored_bytes(graph(model, x)) < 1.1 * codes.size


@pytest.mark.parametrize(
    ("left", "right", "is_constant"),
    [(np.uint8, np.int8, True), (np.int8, np.uint8, True), (np.uint8, np.uint8, False)],
)
def test_integer_products_with_zero_points_are_exact(left, right, is_constant):
    a, w = (integers(0, 256, size, 67, dtype=np.uint8).view(type) for size, type in ((19, left), (45, right)))
    a[0], w[0] = np.iinfo(left).max, np.iinfo(right).min or 255
    za, zw = np.array(101, left), integers(0, 256, 45, 1, dtype=np.uint8).view(right)

    def model(a, za, *others):
        b = constant(w) if is_constant else others[0]
        return linear(cast(a, INT32) - cast(za, INT32), cast(b, INT32) - cast(constant(zw), INT32))

    arguments = (a, za, w)[: 3 - is_constant]
    expected = (a.astype(int) - za) @ (w.astype(int) - zw).T
    np.testing.assert_array_equal(compiled(model, *arguments)(*arguments), expected)


@pytest.mark.parametrize(
    ("cpu", "kind"), [("haswell", "i16i8x2"), ("znver4", "u8i8x4"), ("neoverse-n1", "i8x4")]
)
def test_a_padded_convolution_of_dequantized_operands_multiplies_bytes(cpu, kind):
    image, filters, scale = (
        integers(0, 256, 1, 12, 7, 7, dtype=np.uint8),
        integers(-128, 128, 32, 12, 3, 3),
        normal(32, 1, 1, 1),
    )

    def model(image):
        window = windows.Window([3, 3], [1, 1], [1, 1], [(1, 1), (1, 1)])
        weights = cast(constant(filters), FLOAT32) * constant(scale)
        return windows.convolve((cast(image, FLOAT32) - 9.0) * 0.5, weights, window)

    expected = convolved(np.pad((image - 9.0) * 0.5, [(0, 0), (0, 0), (1, 1), (1, 1)]), filters * scale)
    module = graph(model, image, cpu=cpu)
    assert [op.kind.data for op in named(module, "tw.dot")] == [kind]
    assert stored_bytes(module) < 1.2 * filters.size
    assert error(tilewright.compile(to_text(module), "reference").main(image), expected) < 1e-6
    if cpu == "haswell":
        assert error(compiled(model, image)(image), expected) < 1e-6


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize("cpu", ["haswell", "znver4", "neoverse-n1", "cortex-a53"])
def test_the_graph_for_each_instruction_means_the_same(cpu, weights):
    """The interpreter runs a body as it is written, with no subtotals."""
    w, x = normal(48, 64), normal(3, 64)
    text = to_text(graph(lambda x: linear(x, constant(w)), x, weights=weights, cpu=cpu))
    assert error(tilewright.compile(text, "reference").main(x), x @ w.T) < 1.2 * LIMITS[weights][0]
