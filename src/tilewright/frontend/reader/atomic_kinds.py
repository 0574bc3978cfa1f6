"""Settles which release's numbers a file in the generic form has for `AtomicRMWKind`.

MLIR 22 sorted the kinds by name, so that 9 became `minnumf` where it had been `mulf`. Of the enums that we
read as numbers, no other has changed. One release printed the whole file, so any op that only one numbering
makes valid, or that only one side has, speaks for all of them.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import AnyFloat, ArrayAttr, IntegerAttr, i64
from xdsl.ir import Attribute, Operation

from tilewright.dialects.arith import ATOMIC_KINDS
from tilewright.ir.passes import error_at
from tilewright.ir.types import element_type

OLD = (
    *("addf", "addi", "assign", "maximumf", "maxs", "maxu", "minimumf", "mins", "minu"),
    *("mulf", "muli", "ori", "andi", "maxnumf", "minnumf"),
)
"""The kinds in the order that they had up to MLIR 21."""

_PROPERTIES = {"memref.atomic_rmw": "kind", "affine.parallel": "reductions"}
_SINCE_22 = ("unsignedCmp", "invariant")


class AtomicKinds:
    def __init__(self) -> None:
        self._ops: list[Operation] = []
        self._numberings: list[Sequence[str]] = [OLD, ATOMIC_KINDS]

    def see(self, op: Operation, has_old_form: bool) -> None:
        """Notes an op that was read in the generic form."""
        if has_old_form:
            self._numberings = [OLD]
        elif any(name in op.properties for name in _SINCE_22):
            self._numberings = [ATOMIC_KINDS]
        if op.name in _PROPERTIES and _numbers(op):
            self._ops.append(op)

    def renumber(self) -> None:
        fitting = [kinds for kinds in self._numberings if all(_is_valid(op, kinds) for op in self._ops)]
        if not fitting:
            if not all(_is_valid(op, ATOMIC_KINDS) for op in self._ops):
                return  # the verifier says what is wrong
            fitting = [ATOMIC_KINDS]
        for op in self._ops:
            for number in _numbers(op):
                if (old := fitting[0][number]) != (new := fitting[-1][number]):
                    raise error_at(
                        op,
                        f"kind {number} is '{old}' up to MLIR 21 and '{new}' from MLIR 22, and nothing in "
                        "this file shows which is meant: print it in the custom syntax, with the tool that "
                        "made it",
                    )
            kinds = [IntegerAttr(ATOMIC_KINDS.index(fitting[0][number]), i64) for number in _numbers(op)]
            name = _PROPERTIES[op.name]
            op.properties[name] = ArrayAttr(kinds) if isinstance(op.properties[name], ArrayAttr) else kinds[0]


def _numbers(op: Operation) -> list[int]:
    stated = op.properties.get(_PROPERTIES[op.name])
    listed: Sequence[Attribute | None] = stated.data if isinstance(stated, ArrayAttr) else [stated]
    return [each.value.data if isinstance(each, IntegerAttr) else -1 for each in listed]


def _is_valid(op: Operation, kinds: Sequence[str]) -> bool:
    def suits(number: int, type: Attribute) -> bool:
        is_float = isinstance(element_type(type), AnyFloat)
        return 0 <= number < len(kinds) and (
            kinds[number] == "assign" or kinds[number].endswith("f") == is_float
        )

    numbers = _numbers(op)
    return len(numbers) == len(op.results) and all(map(suits, numbers, op.result_types))
