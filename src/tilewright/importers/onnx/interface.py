"""A model's inputs, outputs and metadata, as plain data that is stored with its code.

An input or an output is an entry such as `{"name": "x", "type": "tensor(float)", "shape": ["batch", 3]}`.
If it is no single tensor, its `form` says how arrays stand for it, and `session/conversions.py` acts on that.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import onnx
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto, helper
from xdsl.ir import SSAValue

from tilewright.elements import DTYPES, Array
from tilewright.errors import Error
from tilewright.frontend.signatures import pinned_shape
from tilewright.importers.onnx import decisions, files
from tilewright.importers.onnx.values import Ragged, Stack, tensor_of
from tilewright.importers.program import Program
from tilewright.importers.sources import Example, Shapes, Undecided
from tilewright.tensors import sizes, types
from tilewright.tensors.core import Tensor
from tilewright.tensors.scope import Unsupported

Entry = dict[str, Any]

_LARGEST_SHAPE = 64
"""A constant with more elements is a weight, whose values say nothing of shapes."""


def description(model: ModelProto, shapes: Shapes) -> dict[str, Any]:
    """With the names, types and shapes that ONNX Runtime reports. Text that is not UTF-8 becomes a `repr`."""
    graph = model.graph
    weights = {
        each.name for each in (*graph.initializer, *(each.values for each in graph.sparse_initializer))
    }
    inputs = [_input_entry(each) for each in graph.input if each.name not in weights]
    _pin(inputs, shapes)
    return {
        "inputs": inputs,
        # Before version 4 every weight had to be listed as an input.
        "initializers": [
            _entry(each) for each in graph.input if each.name in weights and model.ir_version > 3
        ],
        "tied": {label: places for label, places in _places_of_names(inputs).items() if len(places) > 1},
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

    tensor = _tensor_in(declared.type)
    entry: Entry = {
        "name": str(declared.name),
        "type": _spelled(declared.type),
        "shape": None,
        "element": None,
    }
    if "seq(" in entry["type"]:
        entry["form"] = "sequence"
    elif tensor.HasField("shape"):
        entry["shape"] = [*map(extent, tensor.shape.dim)]
    with suppress(Unsupported):
        entry["element"] = str(types.declared_element(files.dtype_of(tensor.elem_type)))
    return entry


def _tensor_in(type: TypeProto) -> TypeProto.Tensor:
    type = type.optional_type.elem_type if type.HasField("optional_type") else type
    return (type.sequence_type.elem_type if type.HasField("sequence_type") else type).tensor_type


def _input_entry(declared: ValueInfoProto) -> Entry:
    if (entry := _entry(declared))["element"] is None:
        raise Unsupported(f"the input '{entry['name']}' is a {entry['type']}, which is not supported")
    return entry


def _places_of_names(inputs: Sequence[Entry]) -> dict[str, list[tuple[str, int]]]:
    places = defaultdict(list)
    for entry in inputs:
        for axis, label in enumerate(entry["shape"] or ()):
            # Exporters also write `?`, `-1` and `None`, for sizes that need not be equal.
            if isinstance(label, str) and re.search(r"[^\W\d]", label) and label != "None":
                places[label].append((entry["name"], axis))
    return places


def _pin(inputs: Sequence[Entry], shapes: Shapes) -> None:
    """A size that is pinned holds for the others of its name too, unless those are given as well."""
    entries = {entry["name"]: entry for entry in inputs if "form" not in entry}
    names = _places_of_names(inputs)
    for name, shape in shapes.items():
        if name not in entries:
            raise Error(f"shapes names '{name}', but the model's tensor inputs are {list(entries)}")
        entries[name]["shape"] = pinned_shape(name, entries[name]["shape"], shape)
    for label, places in names.items():
        found = {entries[name]["shape"][axis] for name, axis in places}
        if len(numbers := [n for n in found if isinstance(n, int)]) == 1:
            for name, axis in places:
                if entries[name]["shape"][axis] == label:
                    entries[name]["shape"][axis] = numbers[0]


def arguments_of(program: Program, described: Entry, example: Example | None) -> dict[str, Any]:
    """Adds the function's arguments: those of the example, or else all that the model declares."""
    tied = described["tied"].keys() - (example.untied if example else ())
    arrays: dict[SSAValue, Array] = {}

    def argument(name: str, entry: Entry, array: Any) -> Tensor:
        shape = [None] * array.ndim if entry["shape"] is None else entry["shape"]
        x = program.input(
            name, [n if isinstance(n, int) or n in tied else None for n in shape], DTYPES[entry["element"]]
        )
        arrays[x.value] = array
        return x

    if example is None:
        for entry in described["inputs"]:
            if entry.get("form") == "sequence":
                raise Undecided(
                    f"the length of the sequence '{entry['name']}' is not known until the model runs"
                )
            if entry["shape"] is None:
                raise Undecided(
                    f"the input '{entry['name']}' has no rank: give it one with `shapes=` or `--shape`"
                )
        return {entry["name"]: argument(entry["name"], entry, None) for entry in described["inputs"]}
    values: dict[str, Any] = {entry["name"]: None for entry in described["inputs"]}
    for entry in (*described["inputs"], *described["initializers"]):
        if isinstance(given := example.arguments.get(name := entry["name"]), list):
            values[name] = tuple(argument(f"{name}[{number}]", entry, x) for number, x in enumerate(given))
        elif given is not None:
            values[name] = argument(name, entry, given)
    decisions.follow(example, arrays)
    return values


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
    match value:
        case None:
            entry["form"] = "absent"
            return []
        case tuple():
            entry.update(form="sequence", count=len(value))
            return [*map(tensor_of, value)]
        case Stack():
            entry["form"] = "rows"
            return [value.rows]
        case Ragged():
            entry.update(form="parts", axis=value.axis)
            return [value.joined, value.bounds]
    if entry["type"] == "tensor(undefined)":
        entry["type"] = f"tensor({_element(helper.np_dtype_to_tensor_dtype(value.dtype))})"
    if entry["shape"] is None:
        entry["shape"] = sizes.static(value.shape)
    return [tensor_of(value)]
