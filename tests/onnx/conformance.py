"""Runs ONNX's own node tests: those whose inputs and outputs are numeric tensors. See docs/onnx.md.

Each is right, refused, disputed or wrong. The exit status is 1 if any is wrong, or if fewer than 90% of
those that ONNX Runtime passes are right.
"""

import argparse
import random
import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import tilewright

NOT_NUMBERS = (TensorProto.UNDEFINED, TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128)

DISPUTED = {
    "test_dft_inverse(_opset19)?": "it expects the rounding errors of one FFT, where the answer is 0",
    "test_logsoftmax_small_log_probability_float(32|64)_.*_expanded.*": (
        "its graph takes the log of a sum that rounds to 1, and it expects more than 0"
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts taps beyond the padding, which ONNX Runtime and PyTorch do not"
    ),
}
"""ONNX Runtime fails these too."""


def all_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    return [case for case in cases if is_numeric(case.model.graph) and not is_random(case.model.graph)]


def is_numeric(graph):
    return all(each.type.tensor_type.elem_type not in NOT_NUMBERS for each in (*graph.input, *graph.output))


def is_random(graph):
    """These expect the very draws of NumPy's generator."""
    return any(node.op_type.startswith(("Bernoulli", "Random")) for node in graph.node)


def arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x) for x in values]


def difference(case, results, expected):
    """None if they agree, within the case's own tolerance or two roundings of a 16-bit float."""
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        if (result.dtype, result.shape) != (wanted.dtype, wanted.shape):
            return f"output {number} is {result.dtype}{result.shape}, not {wanted.dtype}{wanted.shape}"
        if "float" not in wanted.dtype.name:
            agrees = result == wanted
        else:
            relative = max(case.rtol, {"float16": 2**-9, "bfloat16": 2**-6}.get(wanted.dtype.name, 0))
            agrees = np.isclose(
                result.astype(float), wanted.astype(float), relative, case.atol, equal_nan=True
            )
        if not np.all(agrees):
            return f"output {number} has {result[~agrees][:4]} for {wanted[~agrees][:4]}"
    return None


def in_form(model, inputs, form):
    """The model, and the inputs that it still takes."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    if form == "weights":
        model.graph.initializer.extend(
            map(numpy_helper.from_array, inputs[1:], [x.name for x in model.graph.input[1:]])
        )
        return model, inputs[:1]
    if form == "dynamic":
        for each, x in zip(model.graph.input, inputs):
            # The lengths of short lists, such as axes, decide ranks.
            for dimension in each.type.tensor_type.shape.dim if x.ndim > 1 else ():
                dimension.Clear()
    return model, inputs


def outcome(case, form, target):
    for inputs, expected in case.data_sets:
        model, inputs = in_form(case.model, arrays(inputs), form)
        try:
            results = tilewright.compile(model, target=target).main(*inputs)
        except tilewright.Error as error:
            return "refused", str(error)
        except Exception as error:
            return "wrong", f"crashed: {error!r}"
        if fault := difference(case, results if isinstance(results, tuple) else [results], arrays(expected)):
            return "wrong", fault
    return "right", ""


def passes_on_peer(case):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    inputs, expected = map(arrays, case.data_sets[0])
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        results = session.run(None, {each.name: x for each, x in zip(case.model.graph.input, inputs)})
    except Exception:
        return False
    return difference(case, results, expected) is None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the names to run")
    parser.add_argument("--sample", type=int, help="run this many, chosen by --seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", default="cpu")
    parser.add_argument(
        "--form",
        choices=["written", "weights", "dynamic"],
        default="written",
        help="as written, with all inputs but the first as constants, or with dynamic sizes",
    )
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    cases = sorted(
        (case for case in all_cases() if re.search(arguments.only, case.name)), key=lambda case: case.name
    )
    if arguments.sample:
        cases = random.Random(arguments.seed).sample(cases, arguments.sample)
    every, shared = Counter(), Counter()
    for case in cases:
        verdict, reason = outcome(case, arguments.form, arguments.target)
        is_shared = passes_on_peer(case)
        dispute = next((why for names, why in DISPUTED.items() if re.fullmatch(names, case.name)), None)
        if verdict == "wrong" and dispute and not is_shared:
            verdict, reason = "disputed", dispute
        every[verdict] += 1
        shared[verdict] += is_shared
        if verdict != "right":
            print(
                f"{verdict}{'' if is_shared else ' (fails on ONNX Runtime)'}: {case.name}: {reason}",
                flush=True,
            )
    for title, counts in (("All", every), ("Those that ONNX Runtime passes", shared)):
        print(
            f"{title}:",
            ", ".join(f"{counts[each]} {each}" for each in ("right", "refused", "disputed", "wrong")),
        )
    return every["wrong"] > 0 or shared["right"] < 0.9 * shared.total()


if __name__ == "__main__":
    sys.exit(main())
