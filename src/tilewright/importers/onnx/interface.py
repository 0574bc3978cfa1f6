"""A model's inputs, outputs and metadata, as plain data that is stored with its code.

An input or an output is an entry such as `{"name": "x", "type": "tensor(float)", "shape": ["batch", 3]}`.
If it is no single tensor, its `form` says how arrays stand for it, and `session/conversions.py` acts on that.
"""

import math
from contextlib import suppress
from typing import Any

import onnx
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto, helper

from tilewright.importers.onnx.values import Known, tensor_of
from tilewright.importers.tensors import sizes
from tilewright.importers.tensors.core import Tensor
from tilewright.importers.tensors.scope import Unsupported

Entry = dict[str, Any]

_LARGEST_SHAPE = 64
"""A constant with more elements is a weight, whose values say nothing of shapes."""


def description(model: ModelProto) -> dict[str, Any]:
    """With the names, types and shapes that ONNX Runtime reports. Text that is not UTF-8 becomes a `repr`."""
    graph = model.graph
    weights = {
        each.name for each in (*graph.initializer, *(each.values for each in graph.sparse_initializer))
    }
    return {
        "inputs": [_entry(each) for each in graph.input if each.name not in weights],
        # Before version 4 every weight had to be listed as an input.
        "initializers": [
            _entry(each) for each in graph.input if each.name in weights and model.ir_version > 3
        ],
        "outputs": [*map(_entry, _inferred_outputs(model))],
        "metadata": {str(each.key): str(each.value) for each in model.metadata_props},
        "about": {
            "producer_name": str(model.producer_name),
            "graph_name": str(graph.name),
            "domain": str(model.domain),
            "description": str(model.doc_string),
            "graph_description": str(graph.doc_string),
            "version": model.model_version if model.HasField("model_version") else 2**63 - 1,
        },
    }


def _entry(declared: ValueInfoProto) -> Entry:
    """The shape is None if no rank is declared."""

    def extent(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            return int(dimension.dim_value)
        return str(dimension.dim_param) or None

    type = declared.type.optional_type.elem_type if declared.type.HasField("optional_type") else declared.type
    shape = [*map(extent, type.tensor_type.shape.dim)] if type.tensor_type.HasField("shape") else None
    return {"name": str(declared.name), "type": _spelled(declared.type), "shape": shape}


def _spelled(type: TypeProto) -> str:
    match type.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_spelled(type.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_spelled(type.optional_type.elem_type)})"
        case "map_type":
            return f"map({_element(type.map_type.key_type)},{_spelled(type.map_type.value_type)})"
    return f"tensor({_element(type.tensor_type.elem_type)})"


def _element(code: int) -> str:
    return str(TensorProto.DataType.Name(code if code in TensorProto.DataType.values() else 0)).lower()


def _inferred_outputs(model: ModelProto) -> list[ValueInfoProto]:
    """As declared, with what ONNX's own inference adds. That copies the model, so it gets no weights."""
    graph, outputs = model.graph, list(model.graph.output)
    small = [each for each in graph.initializer if math.prod(each.dims) <= _LARGEST_SHAPE]
    listed = {each.name for each in (*graph.input, *small)}
    with suppress(
        ValueError, RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError
    ):
        large = [
            helper.make_tensor_value_info(each.name, each.data_type, each.dims)
            for each in graph.initializer
            if each.name not in listed
        ]
        bare = ModelProto(
            ir_version=max(model.ir_version, 4), opset_import=model.opset_import, functions=model.functions
        )
        bare.graph.CopyFrom(helper.make_graph(graph.node, "g", [*graph.input, *large], outputs, small))
        declared = {
            size.dim_param for each in (*graph.input, *outputs) for size in each.type.tensor_type.shape.dim
        }
        outputs = list(onnx.shape_inference.infer_shapes(bare).graph.output)
        for size in (size for each in outputs for size in each.type.tensor_type.shape.dim):
            if size.dim_param and size.dim_param not in declared:  # The inference made it up.
                size.Clear()
    return outputs


def results_for(entry: Entry, value: Any) -> list[Tensor]:
    """The function's results that stand for an output. It notes in the entry how to put them together."""
    if not isinstance(value, Tensor | Known):
        raise Unsupported(f"the output '{entry['name']}' is not a tensor")
    if entry["type"] == "tensor(undefined)":
        entry["type"] = f"tensor({_element(helper.np_dtype_to_tensor_dtype(value.dtype))})"
    if entry["shape"] is None:
        entry["shape"] = sizes.static(value.shape)
    return [tensor_of(value)]
