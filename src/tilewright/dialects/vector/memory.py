"""The ops that move vectors to and from memrefs and tensors."""

from typing import Any

from xdsl.dialects import vector
from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    BoolAttr,
    IndexType,
    IntegerAttr,
    MemRefType,
    TensorType,
    VectorType,
    i1,
)
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.irdl import (
    IRDLOperation,
    operand_def,
    opt_prop_def,
    opt_result_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect

from tilewright.dialects.syntax.define import amend, define
from tilewright.dialects.syntax.template import Parsed, Template, element_of


def stated_vector(parsed: Parsed, name: str) -> VectorType[Attribute]:
    type = parsed.types[name][0]
    if not isinstance(type, VectorType):
        parsed.parser.raise_error(f"expected a vector type, but got {type}")
    return type


def _access(name: str, operands: str, syntax: str, **fields: Any) -> type[IRDLOperation]:
    """A masked access at `%base[%indices]`."""
    effect = MemoryReadEffect() if name in ("gather", "expandload") else MemoryWriteEffect()
    return define(
        f"vector.{name}",
        Template(f"%base[%indices]{syntax}"),
        base=operand_def(MemRefType | TensorType),
        indices=var_operand_def(IndexType),
        **{operand: operand_def(VectorType) for operand in operands.split()},
        **fields,
        alignment=opt_prop_def(IntegerAttr),
        traits=traits_def(effect),
    )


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
        super().__init__(text, **fields)
        self.moved = moved

    def complete(self, parsed: Parsed) -> None:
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
    amend(vector.LoadOp, Template("%base[%indices] attributes : type(base), type(result)"), **_READS),
    amend(
        vector.StoreOp, Template("%vector, %base[%indices] attributes : type(base), type(vector)"), **_WRITES
    ),
    amend(
        vector.MaskedLoadOp, Template(f"%base[%indices]{_MASKED_LOAD}"), any_type=["mask", "result"], **_READS
    ),
    amend(
        vector.MaskedStoreOp,
        Template(f"%base[%indices]{_MASKED_STORE}"),
        any_type=["mask", "value_to_store"],
        **_WRITES,
    ),
    _access("expandload", "mask pass_thru", _MASKED_LOAD, result=result_def(VectorType)),
    _access("compressstore", "mask value_to_store", _MASKED_STORE),
    _access(
        "gather",
        "index_vec mask pass_thru",
        " [%index_vec], %mask, %pass_thru attributes "
        ": type(base), type(index_vec), type(mask), type(pass_thru) into type(result)",
        result=result_def(VectorType),
    ),
    _access(
        "scatter",
        "index_vec mask value_to_store",
        " [%index_vec], %mask, %value_to_store attributes "
        ": type(base), type(index_vec), type(mask), type(value_to_store)| -> type(result)|",
        result=opt_result_def(TensorType),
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
