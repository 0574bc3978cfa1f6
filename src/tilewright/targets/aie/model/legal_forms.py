"""The LLVM instructions that AMD's back end for `aie2` accepts, and the check of a core's code against them.

That back end, Xilinx/llvm-aie, has GlobalISel and no fallback, so it stops at an instruction that its
legalizer has no rule for. Each form below names its rule in `aie2/AIE2LegalizerInfo.cpp` at `COMMIT`.
A rule that accepts more than `AIE2InstrPatterns.td` can then select, as that of G_TRUNC does, is cut down.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tilewright.dialects.aie import INTRINSICS

COMMIT = "bd07681ef7138ec73cf388d9ee02b4b8516247d7"


class Form(NamedTuple):
    instructions: str
    types: frozenset[str]
    """Every operand and the result must have one of these."""
    source: str


def _vectors(elements: dict[str, int], *widths: int) -> frozenset[str]:
    return frozenset(f"<{width // bits} x {name}>" for name, bits in elements.items() for width in widths)


_INTEGERS = frozenset(f"i{bits}" for bits in range(1, 65))
_FLOATS = frozenset({"float", "double"})
_POINTER = frozenset({"ptr"})
_SCALARS = _INTEGERS | _FLOATS | _POINTER
_WHOLE_LANES = {"i8": 8, "i16": 16, "i32": 32}
_LANES = {**_WHOLE_LANES, "bfloat": 16, "float": 32}
_ACCUMULATORS = _vectors({"i64": 64}, 256, 512, 1024)
_REGISTERS = _vectors(_LANES, 128, 256, 512, 1024) | _ACCUMULATORS

FORMS = (
    Form("add sub", _INTEGERS | _vectors(_WHOLE_LANES, 512), "G_ADD, G_SUB: S32, V16S32, V32S16, V64S8"),
    Form("and or", _INTEGERS | _vectors(_WHOLE_LANES, 256, 512, 1024), "G_AND, G_OR: S32, AIE2VectorTypes"),
    Form("xor shl lshr ashr", _INTEGERS, "G_XOR, G_SHL, G_LSHR, G_ASHR: S32"),
    Form("mul", _INTEGERS, "G_MUL: S32, and a library call for S64"),
    Form("sdiv udiv srem urem", _INTEGERS, "G_SDIV, G_UDIV, G_SREM, G_UREM: library calls"),
    Form("llvm.smin llvm.smax llvm.umin llvm.umax", _INTEGERS, "G_SMIN to G_UMAX: a compare and a select"),
    Form("llvm.abs llvm.ctlz", _INTEGERS, "G_ABS, G_CTLZ: S32"),
    Form("trunc zext sext", _INTEGERS, "G_TRUNC, G_ZEXT, G_SEXT: clamped to S32"),
    Form("icmp", _INTEGERS | _POINTER, "G_ICMP: S32, P0"),
    Form("fadd fsub", _FLOATS | {"<16 x float>"}, "G_FADD, G_FSUB: V16S32, S32, and a library call for S64"),
    Form("fmul fdiv", _FLOATS, "G_FMUL, G_FDIV: library calls"),
    Form("fcmp llvm.fabs", _FLOATS, "G_FCMP, G_FABS: custom for S32 and S64"),
    Form("fpext fptrunc", _FLOATS, "G_FPEXT, G_FPTRUNC: library calls"),
    Form("sitofp uitofp fptosi fptoui", _INTEGERS | _FLOATS, "G_SITOFP to G_FPTOUI: library calls"),
    Form("select", _SCALARS | _vectors(_LANES, 512), "G_SELECT: a scalar condition"),
    Form("bitcast", _FLOATS | {"i32", "i64"} | _REGISTERS, "G_BITCAST: isLegalBitCastType"),
    Form("load store", _SCALARS | _REGISTERS, "G_LOAD, G_STORE: legalForTypesWithMemDesc"),
    Form("phi", _SCALARS | _REGISTERS, "G_PHI: S32, P0, AIE2VectorTypes, AIE2AccumulatorTypes"),
    Form("constant", _SCALARS | _vectors(_LANES, 128, 256, 512), "G_CONSTANT, G_FCONSTANT, G_BUILD_VECTOR"),
    Form("getelementptr", _INTEGERS | _POINTER, "G_PTR_ADD: the offset is clamped to S20"),
    Form("br", frozenset({"i1"}), "G_BRCOND: S32"),
    Form("call ret", _SCALARS, "AIECallLowering.cpp"),
    Form(
        " ".join(f"llvm.aie2.{name}" for name in INTRINSICS),
        _REGISTERS | {"i32"},
        "legalizeIntrinsic accepts all; AIE2InstrPatterns.td and AIE2InstructionSelector.cpp select them",
    ),
)

_TYPES = {name: form.types for form in FORMS for name in form.instructions.split()}

_INSTRUCTION = re.compile(r"^  (?:%\S+ = )?(\w+) (.*)$", re.MULTILINE)
_VECTOR = r"<\d+ x \w+>"
_TYPE = re.compile(rf"{_VECTOR}|(?<![%@\w.])(?:i\d+|half|bfloat|float|double|ptr)\b")
_CONSTANT = re.compile(rf"({_VECTOR}) \[?(?:splat|<|zeroinitializer)")
_LANE_VALUES = re.compile(r"splat \([^)]*\)|<[a-z][^>]*>")
_INTRINSIC = re.compile(r"@(llvm\.aie2\.[\w.]+|llvm\.\w+)")


def is_legal(instruction: str, types: Iterable[str]) -> bool:
    return instruction in _TYPES and _TYPES[instruction].issuperset(types)


def first_illegal(llvm: str) -> str | None:
    """The first instruction of a module that has no legal form, such as `fmul on <8 x float>`."""
    for opcode, rest in _INSTRUCTION.findall(llvm):
        intrinsic = _INTRINSIC.search(rest)
        uses = [
            (intrinsic[1] if intrinsic else opcode, _TYPE.findall(_LANE_VALUES.sub("", rest))),
            ("constant", _CONSTANT.findall(rest)),
        ]
        for instruction, types in uses:
            if not is_legal(instruction, types):
                return f"{instruction} on {' and '.join(dict.fromkeys(types))}"
    return None
