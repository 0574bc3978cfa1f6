"""Each op three times: in PyTorch, in ONNX's text form, and as the interval that its result must lie in.

In the texts `{0}` is the first operand, `{y}` the result and `{axis}` an attribute. Every tensor is f32, and a
reduction keeps its axes.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from everyday import intervals
from everyday.intervals import approximate, corners, monotone


class Op(NamedTuple):
    torch: str
    onnx: str
    interval: Callable


def _binary(sign, name, interval):
    return Op(f"{{0}} {sign} {{1}}", f"{{y}} = {name}({{0}}, {{1}})", interval)


def _unary(method, name, interval):
    return Op(f"{{0}}.{method}()", f"{{y}} = {name}({{0}})", interval)


def _comparison(sign, name, interval):
    onnx = f"{{y}}_is = {name}({{0}}, {{1}}) {{y}} = Cast<to = 1>({{y}}_is)"
    return Op(f"({{0}} {sign} {{1}}).float()", onnx, interval)


def _reduction(method, name, interval):
    onnx = f"{{y}}_axes = Constant<value_ints = {{axes}}>() {{y}} = {name}({{0}}, {{y}}_axes)"
    return Op(f"{{0}}.{method}({{axes}}, keepdim=True)", onnx, lambda x, axes: interval(x, tuple(axes)))


def _along(method, name, interval):
    return Op(f"{{0}}.{method}({{axis}})", f"{{y}} = {name}<axis = {{axis}}>({{0}})", interval)


OPS = {
    "add": _binary("+", "Add", partial(corners, np.add)),
    "subtract": _binary("-", "Sub", partial(corners, np.subtract)),
    "multiply": _binary("*", "Mul", intervals.multiply),
    "divide": _binary("/", "Div", intervals.divide),
    "matmul": _binary("@", "MatMul", intervals.matmul),
    "maximum": Op("{0}.maximum({1})", "{y} = Max({0}, {1})", partial(corners, np.maximum)),
    "at_least": _comparison(">=", "GreaterOrEqual", partial(corners, np.greater_equal)),
    "greater": _comparison(">", "Greater", partial(corners, np.greater)),
    "equal": _comparison("==", "Equal", intervals.equal),
    "where": Op(
        "torch.where({0} > 0, {1}, {2})",
        "{y}_is = Cast<to = 9>({0}) {y} = Where({y}_is, {1}, {2})",
        intervals.where,
    ),
    "is_nan": Op(
        "{0}.isnan().float()",
        "{y}_is = IsNaN({0}) {y} = Cast<to = 1>({y}_is)",
        partial(monotone, np.isnan),
    ),
    "square": Op("{0} * {0}", "{y} = Mul({0}, {0})", intervals.square),
    "absolute": _unary("abs", "Abs", intervals.absolute),
    "negate": _unary("neg", "Neg", partial(monotone, np.negative)),
    "floor": _unary("floor", "Floor", partial(monotone, np.floor)),
    "round": _unary("round", "Round", partial(monotone, np.rint)),
    "sqrt": _unary("sqrt", "Sqrt", partial(monotone, np.sqrt)),
    "relu": _unary("relu", "Relu", partial(monotone, partial(np.maximum, 0))),
    "exp": _unary("exp", "Exp", partial(approximate, np.exp, least=0)),
    "log": _unary("log", "Log", partial(approximate, np.log)),
    "tanh": _unary("tanh", "Tanh", partial(approximate, np.tanh, least=-1, most=1)),
    "sigmoid": _unary(
        "sigmoid", "Sigmoid", partial(approximate, lambda x: 1 / (1 + np.exp(-x)), least=0, most=1)
    ),
    "sum": _reduction("sum", "ReduceSum", intervals.total),
    "mean": _reduction("mean", "ReduceMean", intervals.mean),
    "largest": _reduction("amax", "ReduceMax", partial(intervals.extreme, np.max)),
    "least": _reduction("amin", "ReduceMin", partial(intervals.extreme, np.min)),
    "above_least": Op(
        "{0} - {0}.amin({axis}, keepdim=True)",
        "{y}_axes = Constant<value_ints = [{axis}]>() {y}_least = ReduceMin({0}, {y}_axes)"
        " {y} = Sub({0}, {y}_least)",
        intervals.above_least,
    ),
    "running_total": Op(
        "{0}.cumsum({axis})",
        "{y}_axis = Constant<value_int = {axis}>() {y} = CumSum({0}, {y}_axis)",
        intervals.running_total,
    ),
    "argmax": Op(
        "{0}.argmax({axis}, keepdim=True).float()",
        "{y}_place = ArgMax<axis = {axis}>({0}) {y} = Cast<to = 1>({y}_place)",
        intervals.argmax,
    ),
    "softmax": _along("softmax", "Softmax", intervals.softmax),
    "log_softmax": _along("log_softmax", "LogSoftmax", intervals.log_softmax),
    "transpose": Op(
        "{0}.permute({order})",
        "{y} = Transpose<perm = {order}>({0})",
        lambda x, order: x.moved(lambda each: each.transpose(order)),
    ),
    "linear": Op("F.linear({0}, {1}.T, {2})", "{y} = Gemm({0}, {1}, {2})", intervals.matmul),
    "convolution": Op(
        "F.conv2d({0}, {1}, {2}, {stride}, {pad}, 1, {groups})",
        "{y} = Conv<strides = [{stride}, {stride}], pads = [{pad}, {pad}, {pad}, {pad}], group = {groups}>"
        "({0}, {1}, {2})",
        intervals.convolution,
    ),
    "batch_norm": Op(
        "F.batch_norm({0}, {3}, {4}, {1}, {2}, eps={epsilon})",
        "{y} = BatchNormalization<epsilon = {epsilon}>({0}, {1}, {2}, {3}, {4})",
        intervals.batch_norm,
    ),
    "layer_norm": Op(
        "F.layer_norm({0}, {1}.shape, {1}, {2}, {epsilon})",
        "{y} = LayerNormalization<epsilon = {epsilon}>({0}, {1}, {2})",
        intervals.layer_norm,
    ),
    "rms_norm": Op(
        "F.rms_norm({0}, {1}.shape, {1}, {epsilon})",
        "{y} = RMSNormalization<epsilon = {epsilon}>({0}, {1})",
        intervals.rms_norm,
    ),
    "attention": Op(
        "F.scaled_dot_product_attention({0}, {1}, {2}, scale={scale})",
        "{y} = Attention<scale = {scale}>({0}, {1}, {2})",
        intervals.attention,
    ),
    "written_attention": Op(
        "({0} @ {1}.mT * {scale}).softmax(-1) @ {2}",
        "{y}_keys = Transpose<perm = [0, 1, 3, 2]>({1}) {y}_scores = MatMul({0}, {y}_keys)"
        " {y}_scale = Constant<value_float = {scale}>() {y}_scaled = Mul({y}_scores, {y}_scale)"
        " {y}_weights = Softmax({y}_scaled) {y} = MatMul({y}_weights, {2})",
        intervals.attention,
    ),
}
