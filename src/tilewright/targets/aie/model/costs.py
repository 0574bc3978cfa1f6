"""Which issue slots an op takes on an AIE2 core, and when its result is ready.

A bundle has one of each slot. Latencies are those of llvm-aie's `AIE2Schedule.td`.
"""

import math
from dataclasses import dataclass
from enum import StrEnum, auto

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation

from tilewright.dialects.aie import IntrinsicOp
from tilewright.ir.constants import constant_integer
from tilewright.ir.types import (
    INDEX,
    bit_width,
    element_bytes,
    element_name,
    element_type,
    is_float,
    static_shape,
)
from tilewright.targets.aie.model.legal_forms import is_legal


class Slot(StrEnum):
    LOAD_A = auto()
    LOAD_B = auto()
    STORE = auto()
    ALU = auto()
    MOVE = auto()
    VECTOR = auto()


@dataclass(frozen=True)
class Cost:
    slots: tuple[Slot, ...]
    """Any one of these will do."""
    cycles: int
    """How long the slot is taken."""
    latency: int
    """The cycles from the last of those until the result is ready."""
    instructions: int
    """How much of program memory it takes, which is less than `cycles` for a call."""


PORT_BYTES, VECTOR_BYTES, VECTOR_REGISTERS = 32, 64, 12
LANES = 16
LOAD_LATENCY = 7
NARROW_STORE_CYCLES = 7
"""An 8- or 16-bit store reads, modifies and writes a word."""
ACCUMULATOR_DELAY = 2
"""A MAC reads its accumulator in its third cycle."""
BRANCH_CYCLES = 6
"""A branch, a call or a return, with its five delay slots."""
LOCK_CYCLES = 4
LOOP_SETUP_CYCLES = 7
DIVIDE_CYCLES = 52
LIBRARY_CYCLES = 2 * BRANCH_CYCLES + 40
"""A scalar float op, which is a library call. The 40 cycles of its body are an assumption, not a fit."""
LIBRARY_BYTES = 512
"""The assumed size of each library routine."""
INSTRUCTION_BYTES, EMPTY_BUNDLE_BYTES = 4, 2

ALU = Cost((Slot.ALU,), 1, 1, 1)

MAC_LATENCIES = {"bf.mac16.conf": 6, "I512.I512.ACC1024.acc32.mac.conf": 5}

_FREE = ("arith.constant", "arith.bitcast", "vector.bitcast", "arith.index_cast", "arith.index_castui")
_DIVISIONS = ("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui")
_INSTRUCTIONS = {"addf": "fadd", "subf": "fsub", "addi": "add", "subi": "sub", "andi": "and", "ori": "or"}
_LLVM_ELEMENTS = {"f32": "float", "bf16": "bfloat"}


def _lanes(type: Attribute) -> int:
    return math.prod(static_shape(type) or ())


def _pieces(type: Attribute, width: int) -> int:
    return -(-_lanes(type) * element_bytes(type) // width)


def load_cost(type: Attribute, is_accumulator: bool) -> Cost:
    """Only port A loads scalars and accumulators."""
    either = isinstance(type, VectorType) and not is_accumulator
    count = _pieces(type, PORT_BYTES)
    return Cost((Slot.LOAD_B, Slot.LOAD_A) if either else (Slot.LOAD_A,), count, LOAD_LATENCY, count)


def store_cost(type: Attribute) -> Cost:
    count = _pieces(type, PORT_BYTES)
    return Cost((Slot.STORE,), NARROW_STORE_CYCLES if _pieces(type, 2) == 1 else count, 1, count)


def has_vector_form(op: Operation) -> bool:
    """Whether an op can run on vectors of `LANES` elements."""
    kind, types = op.name.split(".")[-1], [element_name(value.type) for value in (*op.operands, *op.results)]
    if kind in ("truncf", "extf"):  # by `aie-convert-halves`
        return sorted(types) == ["bf16", "f32"] and "roundingmode" not in op.properties
    vectors = (f"<{LANES} x {_LLVM_ELEMENTS.get(type, type)}>" for type in types)
    return kind in (*_INSTRUCTIONS, "constant", "bitcast") and is_legal(
        _INSTRUCTIONS.get(kind, kind), vectors
    )


def is_library_call(op: Operation) -> bool:
    """A core has no scalar float unit, no divider and no 64-bit multiplier."""
    if op.name in _FREE or not op.name.startswith(("arith.", "math.")):
        return False
    kind, type = op.name.split(".")[-1], op.results[0].type
    if isinstance(type, VectorType):
        return False
    if kind in _DIVISIONS:
        divisor = constant_integer(op.operands[1])
        return divisor is None or divisor & (divisor - 1) != 0
    if kind == "muli":
        return element_type(type) != INDEX and bit_width(type) == 64
    return kind not in ("absf", "select") and any(
        is_float(value.type) for value in (*op.operands, *op.results)
    )


def cost_of(op: Operation) -> Cost | None:
    """The cost of an op that touches no memory, or None if it is no instruction."""
    if isinstance(op, IntrinsicOp):
        if (latency := MAC_LATENCIES.get(op.intrinsic.data)) is not None:
            return Cost((Slot.VECTOR,), 1, latency, 1)
        # Half of a register is loaded or stored straight from where it is.
        return (
            None if op.intrinsic.data in ("set.I512.I256", "ext.I256.I512") else Cost((Slot.MOVE,), 1, 2, 1)
        )
    if op.name in _FREE:
        return None
    kind, type = op.name.split(".")[-1], op.results[0].type
    if isinstance(type, VectorType):
        count = _pieces(type, VECTOR_BYTES)
        return Cost((Slot.VECTOR,), count, 6 if kind in ("addf", "subf") else 2, count)
    if is_library_call(op):
        return Cost((Slot.ALU,), DIVIDE_CYCLES if kind in _DIVISIONS else LIBRARY_CYCLES, 1, BRANCH_CYCLES)
    return Cost((Slot.ALU,), 1, 2, 1) if kind == "muli" else ALU
