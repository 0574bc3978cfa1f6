"""Small ONNX models for tests, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tilewright

_generator = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return _generator.standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64):
    return _generator.integers(low, high, shape).astype(dtype)


def parsed(text, opset=18, **weights):
    """From ONNX's text form, without its header."""
    opsets = f'["" : {opset}, "com.microsoft" : 1, "local" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}>\n{text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def one_node(op, *operands, opset=21, outputs=1, given=1, dynamic=(), **attributes):
    """The model and its inputs: the first `given` operands, whose axes in `dynamic` have no size. None is absent."""
    domain, _, op = op.rpartition(".")
    names = ["" if x is None else f"x{number}" for number, x in enumerate(operands)]
    inputs = [(name, x) for name, x in zip(names[:given], operands) if name]
    wanted = [f"y{n}" for n in range(outputs)] if isinstance(outputs, int) else outputs
    graph = helper.make_graph(
        [helper.make_node(op, names, wanted, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                [None if axis in dynamic else size for axis, size in enumerate(x.shape)],
            )
            for name, x in inputs
        ],
        [onnx.ValueInfoProto(name=name) for name in wanted if name],
        [
            numpy_helper.from_array(np.asarray(x), name)
            for name, x in zip(names[given:], operands[given:])
            if name
        ],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    opsets.append(helper.make_opsetid("ai.onnx.ml", {"TreeEnsemble": 5, "LabelEncoder": 4}.get(op, 3)))
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), [x for _, x in inputs]


def peer(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options)
    return session.run(
        None, {each.name: np.asarray(x) for each, x in zip(session.get_inputs(), inputs, strict=True)}
    )


def agree(model, *calls, target="cpu", tolerance=1e-4):
    """Compiles once, and compares the results of each call, a list of inputs, with ONNX Runtime's."""
    module = tilewright.compile(model, target=target)
    for inputs in calls:
        results = module.main(*inputs)
        results = results if isinstance(results, tuple) else [results]
        for result, expected in zip(results, peer(model, *inputs), strict=True):
            np.testing.assert_allclose(result, expected, tolerance, tolerance, strict=True)
    return module


def reported(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    about = session.get_modelmeta()
    return (
        [[(each.name, each.type, each.shape) for each in listed] for listed in lists],
        {name: getattr(about, name) for name in dir(about) if name[0] != "_"},
        session.get_providers(),
        session.get_provider_options(),
    )


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif theirs is not None:
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5, strict=True)
