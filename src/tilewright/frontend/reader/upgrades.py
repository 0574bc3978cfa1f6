"""Brings the generic form of an op from another release to the one that our op classes have."""

from collections.abc import Callable
from functools import partial

from xdsl.dialects import memref
from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DenseArrayBase
from xdsl.ir import Operation

from tilewright.dialects.syntax.pieces import SEGMENTS, integers


def upgraded(op: Operation) -> Operation:
    upgrade = _UPGRADES.get(op.name)
    return (upgrade and upgrade(op)) or op


def has_old_form(op: Operation) -> bool:
    """Whether only MLIR 21 or an earlier release prints an op like this."""
    if op.name in _LISTS:
        return isinstance(op.properties.get(_LISTS[op.name]), ArrayAttr)
    if op.name == "affine.delinearize_index":
        return "static_basis" not in op.properties
    return isinstance(op, memref.AssumeAlignmentOp) and not op.results


def _dense_array(name: str, op: Operation) -> None:
    """MLIR 19 has `[1, 2]` where later releases have `array<i64: 1, 2>`."""
    if isinstance(listed := op.properties.get(name), ArrayAttr):
        op.properties[name] = integers(tuple(number.value.data for number in listed))


def _static_basis(op: Operation) -> None:
    """MLIR 19 has only values in a basis."""
    op.properties.setdefault("static_basis", integers((DYNAMIC_INDEX,) * (len(op.operands) - 1)))


def _aligned_result(op: Operation) -> Operation:
    """The op had no result up to MLIR 20."""
    types = op.result_types or op.operand_types
    new = op.create(
        operands=op.operands, result_types=types, properties=op.properties, attributes=op.attributes
    )
    op.erase()
    return new


def _outputs(count: int, op: Operation) -> None:
    """IREE's releases differ in how they group the operands, but the outputs always come last."""
    op.attributes.pop(SEGMENTS, None)
    op.properties[SEGMENTS] = integers((max(len(op.operands) - count, 0), count), 32)


def _paired_groups(op: Operation) -> None:
    """IREE has a group for each of two inputs and two outputs, where we have `ins` and `outs`."""
    if isinstance(stated := op.properties.get(SEGMENTS), DenseArrayBase) and len(stated) >= 4:
        counts = list(map(int, stated.get_values()))
        op.properties[SEGMENTS] = integers((sum(counts[:2]), sum(counts[2:4]), *counts[4:]), 32)


_LISTS = {
    "vector.constant_mask": "mask_dim_sizes",
    "vector.multi_reduction": "reduction_dims",
    "vector.shuffle": "mask",
}
_UPGRADES: dict[str, Callable[[Operation], Operation | None]] = {
    "affine.delinearize_index": _static_basis,
    "memref.assume_alignment": _aligned_result,
    **{name: partial(_dense_array, listed) for name, listed in _LISTS.items()},
    "iree_linalg_ext.arg_compare": _paired_groups,
    "iree_linalg_ext.online_attention": partial(_outputs, 3),
    "iree_linalg_ext.topk_v2": _paired_groups,
    **{f"iree_linalg_ext.{name}": partial(_outputs, 1) for name in ("attention", "gather", "scatter")},
    **{f"iree_linalg_ext.{name}": partial(_outputs, 2) for name in ("fft", "scan", "topk")},
}
