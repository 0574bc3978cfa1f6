"""Rewrites a model that has strings or dictionaries into one that has only numbers.

A string becomes its 64-bit hash, which is enough to move it, compare it and look it up. An output becomes
positions in the list of the strings that it may hold. Dictionaries become rows of numbers.
`session/labels.py` converts all of these at the call.
"""

from collections.abc import Iterable

import numpy as np
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
    numpy_helper,
)

from tilewright.digests import word_hash
from tilewright.importers.onnx.interface import Entry
from tilewright.importers.onnx.order import needed
from tilewright.tensors.scope import Unsupported

_ML = "ai.onnx.ml"
_MOVES = {
    *("ArrayFeatureExtractor", "Compress", "Concat", "Constant", "Expand", "Flatten", "Gather"),
    *("GatherElements", "GatherND", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"),
    *("Transpose", "Unsqueeze", "Where"),
}
_READERS = {"Equal", "LabelEncoder", "OneHotEncoder", "Shape", "Size"}
_RESULT_ATTRIBUTES = ("classlabels_strings", "values_strings", "values_tensor", "value")

Words = dict[str, list[bytes | None]]
"""For each tensor of strings, those that it may hold. None stands for any that the caller gives."""


def numbered(model: ModelProto) -> tuple[ModelProto, dict[str, Entry]]:
    """The new model, and what to change in the entries that `interface` makes of its inputs and outputs."""
    graph = model.graph
    inputs = [each.name for each in graph.input if each.type.tensor_type.elem_type == TensorProto.STRING]
    has_own = any(
        node.op_type in ("DictVectorizer", "ZipMap") or any(map(_strings, node.attribute))
        for node in graph.node
    )
    if not inputs and not has_own and not any(each.string_data for each in graph.initializer):
        return model, {}
    model = ModelProto.FromString(model.SerializeToString())
    graph, words, maps = model.graph, Words({name: [None] for name in inputs}), dict[str, Entry]()
    # The new nodes need these opsets. The first `LabelEncoder` takes no numbers as keys.
    versions = {each.domain or "ai.onnx": each.version for each in model.opset_import}
    model.opset_import.append(helper.make_opsetid(_ML, max(versions.get(_ML, 0), 2)))
    model.opset_import.append(helper.make_opsetid("", versions.get("ai.onnx", 13)))
    words |= {each.name: _hash_tensor(each) for each in graph.initializer if each.string_data}
    for node in needed(graph.node, [each.name for each in graph.output]):
        if node.op_type == "ZipMap" or (node.op_type == "Identity" and node.input[0] in maps):
            maps[node.output[0]] = maps.get(node.input[0]) or _dictionaries(node)
            _make_identity(node)
        elif node.op_type == "DictVectorizer":
            maps |= _as_row(graph, node)
        else:
            _rewrite(node, words)
    forms = {name: {"form": "strings", "type": "tensor(string)"} for name in inputs}
    for each in (*graph.input, *graph.output):
        if each.name in words:
            each.type.tensor_type.elem_type = TensorProto.INT64
        elif each.name in maps and not each.type.HasField("tensor_type"):
            each.ClearField("type")
    forms |= {each.name: _positions(graph, each.name, words) for each in graph.output if each.name in words}
    return model, forms | maps


def _dictionaries(node: NodeProto) -> Entry:
    key, labels = _keys(node)
    return {"form": "dictionaries", "type": f"seq(map({key},tensor(float)))", "shape": [], "labels": labels}


def _keys(node: NodeProto) -> tuple[str, list[int | str]]:
    """The type of a dictionary's keys, and the keys."""
    labels = [label for each in node.attribute for label in (*each.ints, *map(_text, each.strings))]
    return "string" if any(each.strings for each in node.attribute) else "int64", labels


def _as_row(graph: GraphProto, vectorizer: NodeProto) -> dict[str, Entry]:
    """Makes a dictionary of numbers that is an input the row that its one reader makes of it."""
    name, (key, labels) = vectorizer.input[0], _keys(vectorizer)
    type = next((each.type for each in graph.input if each.name == name), TypeProto())
    element = type.map_type.value_type.tensor_type.elem_type
    if element in (TensorProto.UNDEFINED, TensorProto.STRING) or sum(name in n.input for n in graph.node) > 1:
        return {}
    type.CopyFrom(helper.make_tensor_type_proto(element, [1, len(labels)]))
    _make_identity(vectorizer)
    spelled = f"map({key},tensor({TensorProto.DataType.Name(element).lower()}))"
    return {name: {"form": "dictionary", "type": spelled, "labels": labels}}


def _positions(graph: GraphProto, output: str, words: Words) -> Entry:
    """Makes an output the positions of its strings in a list."""
    own = [word for word in dict.fromkeys(words[output]) if word is not None]
    if None in words[output]:
        raise Unsupported(f"the output '{output}' may repeat the strings of an input, which is not supported")
    hashed = f"{output} as hashes"
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [hashed if name == output else name for name in names]
    encoder = helper.make_node("LabelEncoder", [hashed], [output], domain=_ML)
    encoder.attribute.extend(
        map(helper.make_attribute, ("keys_int64s", "values_int64s"), (_hashes(own), range(len(own))))
    )
    graph.node.append(encoder)
    return {"form": "strings", "type": "tensor(string)", "labels": [*map(_text, own)]}


def _make_identity(node: NodeProto) -> None:
    node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))


def _text(word: bytes) -> str:
    return word.decode(errors="replace")


def _strings(attribute: AttributeProto) -> list[bytes]:
    """Those that are data, and not the names of options."""
    return [*(attribute.strings if attribute.name.endswith("_strings") else attribute.t.string_data)]


def _hashes(words: Iterable[bytes]) -> list[int]:
    return [*map(word_hash, words)]


def _hash_tensor(tensor: TensorProto) -> list[bytes | None]:
    words = [*tensor.string_data]
    tensor.CopyFrom(
        numpy_helper.from_array(np.array(_hashes(words), np.int64).reshape(tensor.dims), tensor.name)
    )
    return words


def _reads(node: NodeProto, words: Words) -> bool:
    """Whether it takes strings, or one of its graphs does."""
    return any(name in words for name in node.input) or any(
        any(_reads(inner, words) for inner in each.g.node)
        or any(output.name in words for output in each.g.output)
        for each in node.attribute
    )


def _rewrite(node: NodeProto, words: Words) -> None:
    reads, attributes = _reads(node, words), {each.name: each for each in node.attribute}
    if node.op_type == "CategoryMapper" or "classes_strings" in attributes:
        _as_label_encoder(node, reads)
    elif node.op_type == "Cast" and reads and attributes["to"].i == TensorProto.STRING:
        _make_identity(node)
    if reads and node.op_type not in _MOVES | _READERS:
        node.op_type += " of strings"  # It is refused under this name, with the other unsupported ops.
        return
    held = [word for name in node.input for word in words.get(name, ())] if node.op_type in _MOVES else []
    results = [word for each in node.attribute if each.name in _RESULT_ATTRIBUTES for word in _strings(each)]
    if node.op_type == "LabelEncoder" and results:
        stated = attributes["default_string"].s if "default_string" in attributes else b"_Unused"
        results += _strings(attributes["default_tensor"]) if "default_tensor" in attributes else [stated]
        for each in [each for each in node.attribute if each.name.startswith("default_")]:
            node.attribute.remove(each)
        node.attribute.append(helper.make_attribute("default_int64", word_hash(results[-1])))
    for each in filter(_strings, node.attribute):
        if each.t.string_data:
            _hash_tensor(each.t)
        else:
            suffix = "ints" if node.op_type in ("LinearClassifier", "SVMClassifier") else "int64s"
            each.CopyFrom(helper.make_attribute(each.name.replace("strings", suffix), _hashes(each.strings)))
    if held or results:
        words.update((name, [*held, *results]) for name in (node.output if held else node.output[:1]))


def _as_label_encoder(node: NodeProto, reads_strings: bool) -> None:
    """A `CategoryMapper` or the first `LabelEncoder`, which map either way."""
    given = {each.name: each for each in node.attribute}
    strings = list((given.get("cats_strings") or given["classes_strings"]).strings)
    numbers = list(given["cats_int64s"].ints if "cats_int64s" in given else range(len(strings)))
    # Here the last of equal keys counts.
    names = ("keys_strings", "values_int64s") if reads_strings else ("values_strings", "keys_int64s")
    tables = [helper.make_attribute(name, each[::-1]) for name, each in zip(names, (strings, numbers))]
    for each in [each for each in node.attribute if not each.name.startswith("default_")]:
        node.attribute.remove(each)
    node.op_type = "LabelEncoder"
    node.attribute.extend(tables)
