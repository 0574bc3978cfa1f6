"""Many programs as one ONNX model or one PyTorch module.

A door returns the judge and the compiled code. Each takes the arrays of all the inputs, and gives a list of
all the results.
"""

import numpy as np

import tilewright
from everyday.ops import OPS


def _joined(programs):
    inputs = [each for program in programs for each in program.inputs]
    constants = {name: x for program in programs for name, x in program.constants.items()}
    return inputs, constants, [name for program in programs for name in program.results]


def through_onnx(programs, options):
    import onnx
    import onnxruntime

    inputs, constants, results = _joined(programs)
    parameters = ", ".join(f"float[{', '.join(map(str, shape))}] {name}" for name, shape in inputs)
    nodes = "\n".join(
        OPS[step.op].onnx.format(*step.operands, y=step.result, **step.attributes)
        for program in programs
        for step in program.steps
    )
    model = onnx.parser.parse_model(
        '<ir_version: 11, opset_import: ["" : 23]>'
        f"g ({parameters}) => ({', '.join(f'float[] {name}' for name in results)}) {{ {nodes} }}"
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    main = tilewright.compile(model, **options).main

    def compiled(arrays):
        found = main(**arrays)
        return list(found) if isinstance(found, tuple) else [found]

    return lambda arrays: session.run(None, arrays), compiled


def python_lines(program):
    """A constant of rank 0 is a number in the text, and any other is a buffer."""

    def operand(name):
        if name not in program.constants:
            return name
        return f"self.{name}" if program.constants[name].ndim else f"({float(program.constants[name])})"

    return [
        f"{step.result} = {OPS[step.op].torch.format(*map(operand, step.operands), **step.attributes)}"
        for step in program.steps
    ]


def through_torch(programs, options):
    import torch

    inputs, constants, results = _joined(programs)
    heading = f"def forward(self, {', '.join(name for name, _ in inputs)}):"
    lines = [line for program in programs for line in python_lines(program)]
    scope = {"torch": torch, "F": torch.nn.functional}
    exec("\n    ".join([heading, *lines, f"return [{', '.join(results)}]"]), scope)
    model = type("Model", (torch.nn.Module,), {"forward": scope["forward"]})()
    for name, x in constants.items():
        model.register_buffer(name, torch.from_numpy(x))
    torch.compiler.reset()
    options = {"fallback": False, **options}
    compiled = torch.compile(model, backend="tilewright", fullgraph=True, options=options)

    def run(function, arrays):
        tensors = [torch.from_numpy(arrays[name]) for name, _ in inputs]
        for tensor, (_, shape) in zip(tensors, inputs):
            for axis in np.flatnonzero([isinstance(size, str) for size in shape]):
                torch._dynamo.maybe_mark_dynamic(tensor, int(axis))
        with torch.no_grad():
            return [result.numpy() for result in function(*tensors)]

    return lambda arrays: run(model, arrays), lambda arrays: run(compiled, arrays)


DOORS = {"onnx": through_onnx, "torch": through_torch}
