"""The ops that move vectors to and from memrefs and tensors."""

from typing import Any

from xdsl.dialects import vector
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, BoolAttr, MemRefType, TensorType, VectorType, i1
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.irdl import IRDLOperation
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect

from tilewright.dialects.syntax.define import Deferred, amend, define
from tilewright.dialects.syntax.template import Parsed, Template, element_of


def stated_vector(parsed: Parsed, name: str) -> VectorType[Attribute]:
    type = parsed.types[name][0]
    if not isinstance(type, VectorType):
        parsed.parser.raise_error(f"expected a vector type, but got {type}")
    return type


def _access(name: str, layout: str, text: str) -> Deferred:
    """A masked access at `%base[%indices]`."""
    effect = MemoryReadEffect() if name in ("gather", "expandload") else MemoryWriteEffect()
    layout = f"base:shaped indices:index* $alignment:number? {layout}"
    return define(f"vector.{name}", layout, f"%base[%indices]{text}", [effect])


def minor_identity(source_rank: int, vector_rank: int) -> AffineMap:
    """The map of a transfer that states none: the vector runs along the last dimensions."""
    first = max(source_rank - vector_rank, 0)
    return AffineMap(source_rank, 0, tuple(map(AffineDimExpr, range(first, source_rank))))


def transfer_mask(type: VectorType[Attribute], map: AffineMap) -> VectorType[Attribute]:
    """A transfer's mask has the order of the source's dimensions, and none for a broadcast."""
    sizes = {
        result.position: size
        for result, size in zip(map.results, type.get_shape())
        if isinstance(result, AffineDimExpr)
    }
    return VectorType(i1, [sizes[position] for position in sorted(sizes)] or [1])


class _TransferSyntax(Template):
    def __init__(self, text: str, moved: str, **fields: Any):
        super().__init__(text, self._fill_in, **fields)
        self.moved = moved

    def _fill_in(self, parsed: Parsed) -> None:
        type, (source,) = stated_vector(parsed, self.moved), parsed.types["source"]
        if not isinstance(source, MemRefType | TensorType):
            parsed.parser.raise_error(f"expected a memref or tensor type, but got {source}")
        default = AffineMapAttr(minor_identity(source.get_num_dims(), type.get_num_dims()))
        map = parsed.named.setdefault("permutation_map", default)
        if not isinstance(map, AffineMapAttr):
            parsed.parser.raise_error("permutation_map must be an affine map")
        parsed.named.setdefault("in_bounds", ArrayAttr(BoolAttr.from_bool(False) for _ in map.data.results))
        if "mask" in parsed.operands:
            parsed.types["mask"] = [transfer_mask(type, map.data)]
        if self.moved != "result" and isinstance(source, TensorType):
            parsed.types["result"] = [source]

    def shown(self, op: IRDLOperation) -> frozenset[str]:
        transfer: Any = op
        map = transfer.permutation_map.data
        implied = {
            "permutation_map": map == minor_identity(map.num_dims, len(map.results)),
            "in_bounds": not any(flag.value.data for flag in transfer.in_bounds),
        }
        return frozenset(name for name, is_implied in implied.items() if is_implied)


_READS: dict[str, Any] = {"optional": ["alignment"], "traits": [MemoryReadEffect()]}
_WRITES: dict[str, Any] = {"optional": ["alignment"], "traits": [MemoryWriteEffect()]}
_MASKED_LOAD = ", %mask, %pass_thru attributes : type(base), type(mask), type(pass_thru) into type(result)"
_MASKED_STORE = ", %mask, %value_to_store attributes : type(base), type(mask), type(value_to_store)"

MEMORY_OPS = [
    amend(vector.LoadOp, "%base[%indices] attributes : type(base), type(result)", **_READS),
    amend(vector.StoreOp, "%vector, %base[%indices] attributes : type(base), type(vector)", **_WRITES),
    amend(vector.MaskedLoadOp, f"%base[%indices]{_MASKED_LOAD}", any_type=["mask", "result"], **_READS),
    amend(
        vector.MaskedStoreOp,
        f"%base[%indices]{_MASKED_STORE}",
        any_type=["mask", "value_to_store"],
        **_WRITES,
    ),
    _access("expandload", "mask:vector pass_thru:vector -> result:vector", _MASKED_LOAD),
    _access("compressstore", "mask:vector value_to_store:vector", _MASKED_STORE),
    _access(
        "gather",
        "index_vec:vector mask:vector pass_thru:vector -> result:vector",
        " [%index_vec], %mask, %pass_thru attributes "
        ": type(base), type(index_vec), type(mask), type(pass_thru) into type(result)",
    ),
    _access(
        "scatter",
        "index_vec:vector mask:vector value_to_store:vector -> result:tensor?",
        " [%index_vec], %mask, %value_to_store attributes "
        ": type(base), type(index_vec), type(mask), type(value_to_store)| -> type(result)|",
    ),
    amend(
        vector.TransferReadOp,
        _TransferSyntax(
            "%source[%indices], %padding|, %mask| attributes : type(source), type(result)",
            "result",
            padding=element_of("source"),
        ),
    ),
    amend(
        vector.TransferWriteOp,
        _TransferSyntax(
            "%vector, %source[%indices]|, %mask| attributes : type(vector), type(source)", "vector"
        ),
    ),
]
