"""What ONNX's node tests leave out, against ONNX Runtime: old opsets, rare attributes and `com.microsoft`.

The interpreter runs these, since it is the importer that is under test.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import agree, floats, integers, one_node, peer

import tilewright
from tilewright.importers.onnx.nodes import RULES

I32, U8, I8, F32 = np.int32, np.uint8, np.int8, np.float32
IMAGE, ROWS = floats(2, 4, 7, 6), floats(2, 5, 16)
KEEP = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], I32)
ANGLES = floats(12, 8)
TABLES = np.cos(ANGLES), np.sin(ANGLES)
SCALE, ZERO = F32(0.05), U8(120)
BYTES, WEIGHTS = integers(0, 256, 2, 5, 16, dtype=U8), integers(-60, 60, 16, 48, dtype=I8)
PIXELS = integers(0, 256, 2, 4, 7, 6, dtype=U8)


def case(*operands, **options):
    return pytest.param(operands, options, id=operands[0].removeprefix("com.microsoft."))


def microsoft(op, *operands, **options):
    return case(f"com.microsoft.{op}", *operands, **options)


def recurrent(op, gates, *extra, lengths=(3, 5), **options):
    sides = 2 if options.get("direction") == "bidirectional" else 1
    weights = floats(sides, gates * 3, 16) / 4, floats(sides, gates * 3, 3), floats(sides, gates * 6)
    states = [floats(sides, 2, 3) for _ in range(1 + (op == "LSTM"))]
    operands = floats(5, 2, 16), *weights, I32(lengths), *states, *extra
    return case(op, *operands, hidden_size=3, outputs=1 + len(states), dynamic=[0, 1], **options)


def grouped(length, past, last, *extra, packed=False, **options):
    parts = [floats(len(last), length, heads * 16) for heads in (4, 2, 2)]
    parts = [np.concatenate(parts, 2), None, None] if packed else parts
    is_filled = np.arange(past)[:, None] <= np.reshape(last, [-1, 1, 1, 1]) - length
    pasts = [floats(len(last), 2, past, 16) * is_filled for _ in range(2)]
    operands = *parts, *pasts, I32(last), np.array(max(last) + 1, I32), *extra
    return microsoft(
        "GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, given=7, outputs=3, **options
    )


OLD = [
    case("Slice", IMAGE, opset=7, starts=[1, -3], ends=[2**31 - 1, -1], axes=[1, 3], dynamic=[1, 3]),
    case("Pad", IMAGE, opset=7, pads=[0, 0, 1, -1, 0, 0, 2, 1], value=1.5, dynamic=[2, 3]),
    case("Pad", IMAGE, opset=10, pads=[0, 0, 1, 2, 0, 0, 2, 1], mode="reflect", dynamic=[2, 3]),
    case("Clip", IMAGE, opset=7, min=-0.5),
    case("Squeeze", floats(1, 3, 1), opset=7),
    case("Unsqueeze", IMAGE, opset=7, axes=[0, 3], dynamic=[0]),
    case("Split", IMAGE, opset=7, axis=2, split=[3, 4], outputs=2),
    case("Split", IMAGE, opset=11, axis=1, outputs=2, dynamic=[1]),
    case("ReduceSum", IMAGE, opset=7, axes=[1, 3], keepdims=0),
    case("TopK", IMAGE, opset=7, k=3, axis=2, outputs=2),
    case("Softmax", IMAGE, opset=11, dynamic=[0, 2]),
    case("LogSoftmax", IMAGE, opset=7, axis=2),
    case("Hardmax", IMAGE, opset=11, axis=2),
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", IMAGE, F32([1, 1, 2, 3]), opset=9, mode="linear", dynamic=[2, 3]),
    case("Resize", IMAGE, F32([1, 1, 0.6, 1.7]), opset=10, dynamic=[2, 3]),
    case("Dropout", IMAGE, opset=7, ratio=0.3),
    case("BatchNormalization", IMAGE, *abs(floats(4, 4)), opset=7),
    case("BatchNormalization", IMAGE, *abs(floats(4, 4, 7, 6)), opset=7, spatial=0),
    case("OneHot", np.array([0, 2, 5]), np.array(4), F32([3, 7]), opset=9),
    case("GridSample", IMAGE, floats(2, 3, 3, 2) * 2, opset=16, mode="bicubic", padding_mode="reflection"),
    case("GridSample", IMAGE, floats(2, 3, 3, 2) * 2, opset=16, mode="bicubic", padding_mode="border"),
    case("GridSample", IMAGE, floats(2, 3, 3, 2) * 2, opset=16, mode="nearest", padding_mode="reflection"),
]
RARE = [
    case(
        "Conv",
        IMAGE,
        floats(6, 2, 3, 2),
        floats(6),
        group=2,
        auto_pad="SAME_LOWER",
        strides=[2, 3],
        dynamic=[2, 3],
    ),
    case(
        "ConvTranspose",
        IMAGE,
        floats(4, 3, 3, 2),
        group=2,
        auto_pad="SAME_LOWER",
        strides=[2, 2],
        dynamic=[2],
    ),
    case("ConvTranspose", IMAGE, floats(4, 3, 3, 3), output_shape=[14, 12], strides=[2, 2]),
    case(
        "MaxPool",
        IMAGE,
        kernel_shape=[3, 2],
        strides=[2, 2],
        pads=[1, 1, 1, 1],
        ceil_mode=1,
        outputs=2,
        dynamic=[2, 3],
    ),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], storage_order=1, outputs=2),
    case(
        "AveragePool",
        IMAGE,
        kernel_shape=[3, 3],
        strides=[2, 2],
        ceil_mode=1,
        count_include_pad=1,
        dynamic=[2, 3],
    ),
    # Padded to the size of these windows, the image would not fit in any memory.
    *(
        case(op, IMAGE, kernel_shape=[2**20] * 2, dynamic=dynamic, **options)
        for op in ("AveragePool", "MaxPool")
        for dynamic in ([], [2, 3])
        for options in ({"strides": [2**20] * 2, "ceil_mode": 1}, {"pads": [2**19 - 1, 2**19] * 2})
    ),
    case("MaxPool", IMAGE, kernel_shape=[41, 3], dilations=[2, 1], strides=[3, 1], pads=[39, 1, 40, 1]),
    case("Resize", IMAGE, None, F32([1, 1, 2, 3]), dynamic=[2, 3]),
    case("Resize", IMAGE, None, None, np.array([2, 4, 11, 4]), mode="cubic", dynamic=[2, 3]),
    case("Resize", PIXELS, None, F32([1, 1, 2, 2]), mode="linear"),
    case(
        "Slice",
        IMAGE,
        np.array([-100, 100]),
        np.array([-200, -(2**63)]),
        np.array([1, 2]),
        np.array([-1, -3]),
        dynamic=[1, 2],
    ),
    case("Einsum", floats(2, 1, 3), floats(4, 3, 5), floats(5), equation="a...k,...kn,n->...a", given=3),
    case("Einsum", floats(3, 4), floats(5, 3), equation="bz,cb"),
    case("Pow", integers(1, 5, 6, dtype=I32), F32(0.5)),
    case("Unique", integers(0, 2, 9, 2), axis=0, sorted=0, outputs=4, dynamic=[0]),
    case(
        "NonMaxSuppression",
        abs(floats(2, 30, 4)),
        floats(2, 3, 30),
        np.array([2**62]),
        F32([0.2]),
        F32([-0.5]),
        given=2,
        dynamic=[1],
    ),
    case(
        "RoiAlign",
        IMAGE,
        F32([[0, 1, 5, 6], [-2, 2, 3, 9]]),
        np.array([1, 0]),
        output_height=2,
        output_width=3,
        given=3,
    ),
    case("DFT", floats(2, 600, 1), onesided=1, opset=17, tolerance=1e-2),
    case("STFT", floats(2, 40, 1), np.array(5), floats(9), dynamic=[1]),
    case("Det", floats(2, 5, 5)),
    recurrent("RNN", 1, direction="reverse", activations=["LeakyRelu"], activation_alpha=[0.2]),
    recurrent("GRU", 3, direction="bidirectional", linear_before_reset=1),
    recurrent("GRU", 3, clip=0.7),
    recurrent("LSTM", 4, floats(2, 9), direction="bidirectional"),
    recurrent("LSTM", 4, input_forget=1, clip=0.9),
]
MOST, LEAST, NO_AXES = 2**63 - 1, -(2**63), np.zeros(0, np.int64)
INFINITE = F32([np.inf, -np.inf, np.nan, 1])
EDGES = [
    case("Clip", INFINITE, opset=7),
    case("Clip", INFINITE, F32(0)),
    case("Clip", INFINITE.astype(np.float16), None, np.float16(0)),
    case("Clip", I32([-(2**31), 5]), None, I32(3)),
    *(case("Squeeze", floats(1, 2), NO_AXES, given=given) for given in range(3)),
    *(
        case(f"Reduce{op}", x, given=given)
        for op in ("Mean", "Sum", "L1", "SumSquare", "Prod")
        for x, given in [
            (np.full(3000, 10**6, I32), 1),
            (np.full(3, -(2**31), I32), 0),
            (I32([-7, 2]), 1),
            (np.full(4, 2**62), 1),
        ]
    ),
    *(
        case("Slice", floats(5), *np.array([[start], [end], [0], [step]]), given=given, dynamic=dynamic)
        for start, end, step in [(1, MOST, MOST), (3, LEAST, LEAST), (4, MOST, -1), (2, 2, 2**62)]
        for given, dynamic in [(0, []), (1, [0]), (5, [])]
    ),
    case("Range", *map(np.array, (LEAST, MOST, MOST)), given=3),
    case("Range", *map(np.array, (9, -3, -4)), given=3),
    case("Range", *map(np.array, (1, 5, MOST))),
    recurrent("RNN", 1, lengths=[0, 2]),
    recurrent("GRU", 3, lengths=[0, 0], direction="reverse"),
    recurrent("LSTM", 4, lengths=[4, 0], direction="bidirectional"),
    microsoft("QGemm", BYTES[0], SCALE, ZERO, WEIGHTS, SCALE, I8(0), None, F32(0.7)),
    microsoft("QGemm", BYTES[0], SCALE, ZERO, WEIGHTS, SCALE, I8(0), None, None, ZERO),
    grouped(3, 0, [2, 2], *TABLES, np.array([[2, 1, 7], [4, 5, 6]]), do_rotary=1),
    grouped(3, 2, [4], *TABLES, np.array([[4, 9, 6]]), do_rotary=1),
]
FUSED = [
    microsoft("Gelu", ROWS),
    microsoft("BiasGelu", ROWS, floats(16)),
    microsoft("FastGelu", ROWS, floats(16)),
    microsoft("QuickGelu", ROWS, alpha=1.5),
    microsoft("SkipLayerNormalization", ROWS, floats(5, 16), *floats(3, 16), outputs=["y", "", "", "sum"]),
    microsoft(
        "SkipSimplifiedLayerNormalization", ROWS, ROWS * 2, *floats(2, 16), outputs=["y", "", "", "sum"]
    ),
    case("SimplifiedLayerNormalization", ROWS, floats(16), epsilon=0.1),
    case("LayerNormalization", ROWS, *floats(2, 16), opset=11),
    microsoft(
        "EmbedLayerNormalization",
        KEEP * 3,
        KEEP,
        *floats(3, 7, 16),
        *floats(2, 16),
        KEEP,
        outputs=3,
        dynamic=[0, 1],
    ),
    microsoft("FusedMatMul", floats(5, 2, 3), floats(2, 4, 3), alpha=0.5, transBatchA=1, transB=1),
    microsoft(
        "FusedConv",
        IMAGE,
        floats(3, 4, 1, 1),
        floats(3),
        floats(2, 3, 7, 6),
        activation="Clip",
        activation_params=[0.0, 2.0],
    ),
    microsoft(
        "FusedGemm", floats(3, 4), floats(4, 5), floats(5), activation="LeakyRelu", activation_alpha=0.3
    ),
]
PROJECTED = ROWS, floats(16, 48) / 4, floats(48)
ATTENTION = [
    microsoft("Attention", *PROJECTED, KEEP, num_heads=2, dynamic=[0, 1]),
    microsoft("Attention", *PROJECTED, I32([3, 5]), num_heads=2, unidirectional=1),
    microsoft("Attention", *PROJECTED, I32([4, 5, 1, 2]), num_heads=2, scale=0.2),
    microsoft(
        "Attention",
        *PROJECTED,
        integers(0, 2, 2, 5, 5, dtype=I32) | np.eye(5, dtype=I32),
        num_heads=2,
        qkv_hidden_sizes=[12, 12, 24],
    ),
    microsoft("Attention", *PROJECTED, None, floats(2, 2, 2, 3, 8), num_heads=2, unidirectional=1, outputs=2),
    microsoft("Attention", *PROJECTED, None, None, floats(1, 2, 5, 5), num_heads=2),
    microsoft(
        "MultiHeadAttention",
        floats(2, 3, 16),
        ROWS,
        floats(2, 5, 8),
        floats(40),
        KEEP,
        floats(2, 1, 3, 5),
        num_heads=2,
        given=6,
        dynamic=[0, 1],
    ),
    microsoft("MultiHeadAttention", ROWS, *floats(2, 2, 2, 4, 8), floats(48), num_heads=2),
    microsoft(
        "MultiHeadAttention",
        *floats(3, 2, 5, 16),
        None,
        None,
        None,
        *floats(2, 2, 2, 3, 8),
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    grouped(5, 0, [4, 4], dynamic=[2]),
    grouped(1, 6, [6], *TABLES, do_rotary=1, packed=True),
    grouped(3, 4, [6], *TABLES, do_rotary=1, rotary_interleaved=1, local_window_size=3, softcap=2.0),
    grouped(1, 9, [3, 6], None, None, None, floats(2, 1, 1, 7), floats(4)),
    grouped(4, 0, [3], smooth_softmax=1),
    microsoft("RotaryEmbedding", floats(2, 5, 32), integers(0, 12, 2, 5), *TABLES, given=2, dynamic=[0, 1]),
    microsoft(
        "RotaryEmbedding",
        floats(2, 3, 5, 24),
        np.array([4]),
        *TABLES,
        interleaved=1,
        num_heads=3,
        rotary_embedding_dim=16,
    ),
]
CODED = PIXELS, SCALE, ZERO
QUANTIZED = [
    case("MatMulInteger", BYTES, WEIGHTS, ZERO, integers(-5, 5, 48, dtype=I8)),
    case(
        "QLinearConv",
        *CODED,
        integers(-60, 60, 3, 4, 2, 2, dtype=I8),
        abs(floats(3)) / 99,
        I8([0, 0, 0]),
        SCALE,
        ZERO,
        I32([900, 0, -70]),
        pads=[1] * 4,
    ),
    case("DynamicQuantizeLinear", np.zeros(3, F32), outputs=3),
    microsoft("MatMulIntegerToFloat", BYTES, WEIGHTS, SCALE, floats(48), ZERO, None, floats(48)),
    microsoft("DynamicQuantizeMatMul", ROWS, WEIGHTS, SCALE, I8(3), floats(48)),
    microsoft(
        "QGemm",
        BYTES[0],
        SCALE,
        ZERO,
        WEIGHTS.T,
        SCALE,
        I8(0),
        integers(-99, 99, 48, dtype=I32),
        F32(0.7),
        ZERO,
        transB=1,
    ),
    microsoft("QAttention", BYTES, WEIGHTS, floats(48), F32(0.01), F32(0.01), KEEP, ZERO, I8(0), num_heads=2),
    microsoft("QLinearAdd", *CODED, PIXELS[0], F32(0.0317), U8(9), F32(0.0731), ZERO),
    microsoft("QLinearMul", *CODED, PIXELS[0], F32(0.0317), U8(9), F32(0.731), ZERO),
    microsoft("QLinearSigmoid", *CODED, F32(1 / 256), U8(0)),
    microsoft("QLinearLeakyRelu", *CODED, F32(0.0317), ZERO, alpha=0.1),
    microsoft("QLinearGlobalAveragePool", *CODED, F32(0.0317), ZERO),
    microsoft("QLinearAveragePool", *CODED, F32(0.0317), ZERO, kernel_shape=[3, 3]),
    microsoft("QLinearAveragePool", *CODED, F32(0.0317), ZERO, kernel_shape=[3, 3], channels_last=1),
    microsoft(
        "QLinearConv",
        *CODED,
        integers(0, 256, 5, 6, 3, 3, dtype=U8),
        SCALE,
        ZERO,
        F32(3.17),
        ZERO,
        channels_last=1,
    ),
    microsoft("NhwcMaxPool", PIXELS, kernel_shape=[2, 3], pads=[1, 0, 0, 1]),
    microsoft("QLinearWhere", IMAGE[0] > 0, *CODED, PIXELS[1], F32(0.0317), U8(9), F32(0.0731), ZERO),
    microsoft("CDist", floats(3, 5), floats(4, 5), metric="euclidean"),
    microsoft(
        "QEmbedLayerNormalization",
        KEEP * 3,
        KEEP,
        *integers(0, 256, 3, 7, 16, dtype=U8),
        *BYTES[0, :2],
        KEEP,
        *[SCALE] * 5,
        *[ZERO] * 5,
        outputs=2,
        epsilon=1e-5,
    ),
    *(
        microsoft(
            "MatMulBnb4",
            floats(2, 21),
            integers(0, 256, 32, dtype=U8),
            floats(4),
            K=21,
            N=3,
            block_size=16,
            quant_type=kind,
        )
        for kind in (0, 1)
    ),
    *(
        microsoft(
            "DynamicQuantizeLSTM",
            floats(5, 2, 16),
            *(integers(-60, 60, 2, n, 12, dtype=I8) for n in (16, 3)),
            floats(2, 24),
            None,
            floats(2, 2, 3),
            None,
            None,
            *[abs(floats(*shape)) / 99, np.zeros(shape, I8)] * 2,
            hidden_size=3,
            direction="bidirectional",
            outputs=3,
        )
        for shape in ([2], [2, 12])
    ),
    microsoft("QLinearConcat", F32(0.0317), ZERO, *CODED, *CODED, axis=1, given=0),
    microsoft(
        "MatMulNBits",
        floats(2, 40),
        integers(0, 256, 6, 3, 8, dtype=U8),
        floats(18),
        K=40,
        N=6,
        block_size=16,
    ),
    microsoft(
        "MatMulNBits",
        floats(2, 3, 48),
        integers(0, 256, 6, 3, 8, dtype=U8),
        floats(6, 3),
        integers(0, 256, 6, 2, dtype=U8),
        None,
        floats(6),
        K=48,
        N=6,
        block_size=16,
    ),
    microsoft(
        "MatMulNBits",
        floats(2, 32),
        integers(0, 256, 6, 2, 4, dtype=U8),
        floats(6, 2),
        K=32,
        N=6,
        block_size=16,
        bits=2,
    ),
    microsoft(
        "GatherBlockQuantized",
        integers(0, 256, 7, 24, dtype=U8),
        np.array([[1, -1]]),
        floats(7, 3),
        integers(0, 256, 7, 2, dtype=U8),
        block_size=16,
        given=2,
    ),
]


@pytest.mark.parametrize(("operands", "options"), OLD + RARE + EDGES + FUSED + ATTENTION + QUANTIZED)
def test_against_onnx_runtime(operands, options):
    options = dict(options)
    tolerance = options.pop("tolerance", 1e-4)
    agree(*one_node(*operands, **options), target="reference", tolerance=tolerance)


def test_grouped_attention_ignores_what_follows_a_shorter_row():
    (op, *operands), options = grouped(1, 9, [3, 6]).values
    operands[3][0, :, 5:] = operands[4][0, :, 5:] = np.nan
    model, inputs = one_node(op, *operands, **options)
    actual = tilewright.compile(model).main(*inputs)[0]
    np.testing.assert_allclose(actual, peer(model, *inputs)[0], 1e-4, 1e-4, equal_nan=False)


def test_a_mean_of_integers_is_exact():
    rows = np.array(
        [[MOST, MOST, MOST - 1], [LEAST, LEAST + 1, LEAST], [2**60 + 1, 2**60 + 3, 2**60], [-1, 0, 0]]
    )
    model, inputs = one_node("ReduceMean", rows, np.array([1]), keepdims=0)
    assert tilewright.compile(model).main(*inputs).tolist() == [MOST - 1, LEAST + 1, 2**60 + 1, 0]


def test_the_page_lists_the_ops():
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
    section = page.partition("## Ops")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:3] for line in section.splitlines() if line.startswith("| ")]
    domains = {kind: f"{kind.split('`')[1]}." if "`" in kind else "" for kind, _ in rows}
    listed = {domains[kind] + op for kind, ops in rows[1:] for op in ops.split()}
    functions = {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if schema.has_function or schema.has_context_dependent_function
    }
    assert set(RULES) <= listed <= set(RULES) | functions
