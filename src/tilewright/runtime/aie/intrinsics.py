"""The AIE2 intrinsics, and a guard for loads and stores, as LLVM IR for the host.

A core's module is linked with these definitions. They share `@core.state`, an array of i32 with the
slots below, with the simulator.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum


class Slot(IntEnum):
    ROUNDING = 0
    FAULT = 1
    DETAIL = 2
    REQUEST = 3
    LOCK = 4
    VALUE = 5
    TOUCHED = 6
    """From here on, one slot for each buffer that is read and then one for each that is written."""


class Request(IntEnum):
    """Why a core has switched to the simulator."""

    NONE = 0
    ACQUIRE = 1
    RELEASE = 2


class Fault(IntEnum):
    ADDRESS = 1
    ALIGNMENT = 2
    CONFIGURATION = 3
    CONTROL = 4
    SHUFFLE = 5


NO_BUFFER = 127
"""In `@core.owners`, which has a byte for each word of memory: the word belongs to no buffer."""

ROUNDING_REGISTER, ROUND_DOWN, ROUND_TO_EVEN = 6, 0, 12
"""Only the cores of older artifacts set the register, and narrow with the instruction that obeys it."""

UPPER_HALVES, SWAP_HALVES = 3, 38
"""The `vshuffle` modes T16_32x2_hi, on two vectors of words, and T16_1x2_flip, within each word of one."""

TRANSPOSES = {(16, 8, 4): 28, (16, 4, 8): 29, (8, 8, 8): 35, (8, 8, 4): 46}
"""The `vshuffle` mode that transposes a row-major matrix, by its element bits, rows and columns."""


def _mask(lanes: Iterable[int]) -> str:
    items = [f"i32 {lane}" for lane in lanes]
    return f"<{len(items)} x i32> <{', '.join(items)}>"


def _slot(slot: Slot) -> str:
    return f"ptr getelementptr (i32, ptr @core.state, i64 {slot})"


def _products(element: str, rows: int, columns: int) -> str:
    """Adds %a times %b to %sum0, giving %sum8. All three are row-major, and 8 deep."""
    prefix = "f" if element == "float" else ""
    a, b, c = (f"<{lanes} x {element}>" for lanes in (rows * 8, 8 * columns, rows * columns))
    lanes = [(i, j) for i in range(rows) for j in range(columns)]
    return "\n".join(
        f"""
  %a{k} = shufflevector {a} %a, {a} poison, {_mask(8 * i + k for i, _ in lanes)}
  %b{k} = shufflevector {b} %b, {b} poison, {_mask(columns * k + j for _, j in lanes)}
  %product{k} = {prefix}mul {c} %a{k}, %b{k}
  %sum{k + 1} = {prefix}add {c} %sum{k}, %product{k}"""
        for k in range(8)
    )


def _transposed(bits: int, rows: int, columns: int) -> list[int]:
    """Returns the lanes that transpose each whole matrix that a vector has room for."""
    order = [row * columns + column for column in range(columns) for row in range(rows)]
    return [start + lane for start in range(0, 512 // bits, len(order)) for lane in order]


_SHUFFLES: dict[int, tuple[int, Sequence[int]]] = {
    **{mode: (shape[0], _transposed(*shape)) for shape, mode in TRANSPOSES.items()},
    UPPER_HALVES: (16, range(1, 64, 2)),
    SWAP_HALVES: (16, [lane ^ 1 for lane in range(32)]),
}
"""The bits of a lane, and the lanes of both operands that make the result."""


def _shuffle(mode: int, bits: int, lanes: Sequence[int]) -> str:
    type = f"<{512 // bits} x i{bits}>"
    return f"""
mode{mode}:
  %a{mode} = bitcast <16 x i32> %a to {type}
  %b{mode} = bitcast <16 x i32> %b to {type}
  %picked{mode} = shufflevector {type} %a{mode}, {type} %b{mode}, {_mask(lanes)}
  %out{mode} = bitcast {type} %picked{mode} to <16 x i32>
  ret <16 x i32> %out{mode}"""


def _lock_operation(request: Request) -> str:
    return f"""
define internal void @aie2.{request.name.lower()}(i32 %lock, i32 %value) noinline {{
  store i32 {request}, {_slot(Slot.REQUEST)}
  store i32 %lock, {_slot(Slot.LOCK)}
  store i32 %value, {_slot(Slot.VALUE)}
  %status = call i32 @swapcontext(ptr @core.own, ptr @core.caller)
  ret void
}}
"""


def definitions(memory_bytes: int, access_bytes: int) -> str:
    """Each `llvm.aie2.X` is defined as `aie2.X`, since LLVM lets nobody define a name of its own."""
    return f"""
@core.state = external global i32
@core.memory = external global i8
@core.owners = external global i8
@core.nowhere = internal global [1024 x i8] zeroinitializer, align 64

@core.own = external global i8
@core.caller = external global i8

declare i32 @swapcontext(ptr, ptr)
{"".join(map(_lock_operation, (Request.ACQUIRE, Request.RELEASE)))}
define internal void @core.require(i1 %holds, i32 %fault, i32 %detail) alwaysinline {{
  br i1 %holds, label %done, label %broken
broken:
  store i32 %fault, {_slot(Slot.FAULT)}
  store i32 %detail, {_slot(Slot.DETAIL)}
  br label %done
done:
  ret void
}}

; Notes which buffer an access falls in, and returns an address that is safe to use.
define internal ptr @core.guard(ptr %pointer, i64 %size, i64 %first_slot) noinline {{
  %address = ptrtoint ptr %pointer to i64
  %offset = sub i64 %address, ptrtoint (ptr @core.memory to i64)
  %detail = trunc i64 %offset to i32
  %room = sub i64 {memory_bytes}, %size
  %inside = icmp ule i64 %offset, %room
  br i1 %inside, label %look, label %stray
look:
  %end = add i64 %offset, %size
  %last = sub i64 %end, 1
  %first_word = lshr i64 %offset, 2
  %last_word = lshr i64 %last, 2
  %first_entry = getelementptr i8, ptr @core.owners, i64 %first_word
  %last_entry = getelementptr i8, ptr @core.owners, i64 %last_word
  %owner = load i8, ptr %first_entry
  %last_owner = load i8, ptr %last_entry
  %same = icmp eq i8 %owner, %last_owner
  %owned = icmp ne i8 %owner, {NO_BUFFER}
  %valid = and i1 %same, %owned
  br i1 %valid, label %note, label %stray
note:
  %buffer = zext i8 %owner to i64
  %index = add i64 %first_slot, %buffer
  %slot = getelementptr i32, ptr @core.state, i64 %index
  store i32 1, ptr %slot
  %excess = and i64 %offset, {access_bytes - 1}
  %even = icmp eq i64 %excess, 0
  %narrow = icmp ult i64 %size, {access_bytes}
  %aligned = or i1 %even, %narrow
  call void @core.require(i1 %aligned, i32 {Fault.ALIGNMENT}, i32 %detail)
  %safe = select i1 %aligned, ptr %pointer, ptr @core.nowhere
  ret ptr %safe
stray:
  call void @core.require(i1 false, i32 {Fault.ADDRESS}, i32 %detail)
  ret ptr @core.nowhere
}}

define internal void @aie2.set.ctrl.reg(i32 %register, i32 %value) {{
  %known = icmp eq i32 %register, {ROUNDING_REGISTER}
  %down = icmp eq i32 %value, {ROUND_DOWN}
  %even = icmp eq i32 %value, {ROUND_TO_EVEN}
  %mode = or i1 %down, %even
  %valid = and i1 %known, %mode
  call void @core.require(i1 %valid, i32 {Fault.CONTROL}, i32 %value)
  store i32 %value, {_slot(Slot.ROUNDING)}
  ret void
}}

define internal <8 x i64> @aie2.bf.mac16.conf(<32 x bfloat> %a, <32 x bfloat> %b, <8 x i64> %sum, i32 %conf) \
alwaysinline {{
  %a_bits = bitcast <32 x bfloat> %a to <32 x i16>
  %b_bits = bitcast <32 x bfloat> %b to <32 x i16>
  %result = call <8 x i64> @core.mac.bf16(<32 x i16> %a_bits, <32 x i16> %b_bits, <8 x i64> %sum, i32 %conf)
  ret <8 x i64> %result
}}

; The conf word must say f32 lanes (2 << 1) and 16-bit operands (3 << 3). Bit 0 drops the accumulator.
define internal <8 x i64> @core.mac.bf16(\
<32 x i16> %a_bits, <32 x i16> %b_bits, <8 x i64> %sum, i32 %conf) noinline {{
  %mode = and i32 %conf, -2
  %valid = icmp eq i32 %mode, {2 << 1 | 3 << 3}
  call void @core.require(i1 %valid, i32 {Fault.CONFIGURATION}, i32 %conf)
  %a_low = zext <32 x i16> %a_bits to <32 x i32>
  %b_low = zext <32 x i16> %b_bits to <32 x i32>
  %a_high = shl <32 x i32> %a_low, splat (i32 16)
  %b_high = shl <32 x i32> %b_low, splat (i32 16)
  %a = bitcast <32 x i32> %a_high to <32 x float>
  %b = bitcast <32 x i32> %b_high to <32 x float>
  %fresh = trunc i32 %conf to i1
  %kept = select i1 %fresh, <8 x i64> zeroinitializer, <8 x i64> %sum
  %sum0 = bitcast <8 x i64> %kept to <16 x float>
{_products("float", 4, 4)}
  %result = bitcast <16 x float> %sum8 to <8 x i64>
  ret <8 x i64> %result
}}

; The conf word must say i32 lanes (0 << 1) and 8-bit operands (1 << 3). Bits 9 and 8 make A and B signed.
define internal <16 x i64> @aie2.I512.I512.ACC1024.acc32.mac.conf(\
<64 x i8> %a_wide, <16 x i32> %b_words, <16 x i64> %sum, i32 %conf) noinline {{
  %mode = and i32 %conf, {~(1 | 3 << 8)}
  %valid = icmp eq i32 %mode, {1 << 3}
  call void @core.require(i1 %valid, i32 {Fault.CONFIGURATION}, i32 %conf)
  %a_bytes = shufflevector <64 x i8> %a_wide, <64 x i8> poison, {_mask(range(32))}
  %b_bytes = bitcast <16 x i32> %b_words to <64 x i8>
{_widen("a", 32, 9)}
{_widen("b", 64, 8)}
  %fresh = trunc i32 %conf to i1
  %kept = select i1 %fresh, <16 x i64> zeroinitializer, <16 x i64> %sum
  %sum0 = bitcast <16 x i64> %kept to <32 x i32>
{_products("i32", 4, 8)}
  %result = bitcast <32 x i32> %sum8 to <16 x i64>
  ret <16 x i64> %result
}}

define internal <16 x i32> @aie2.set.I512.I256(<8 x i32> %half, i32 %which) alwaysinline {{
  %low = shufflevector <8 x i32> %half, <8 x i32> zeroinitializer, {_mask(range(16))}
  %high = shufflevector <8 x i32> zeroinitializer, <8 x i32> %half, {_mask(range(16))}
  %is_high = trunc i32 %which to i1
  %result = select i1 %is_high, <16 x i32> %high, <16 x i32> %low
  ret <16 x i32> %result
}}

define internal <8 x i32> @aie2.ext.I256.I512(<16 x i32> %whole, i32 %which) alwaysinline {{
  %low = shufflevector <16 x i32> %whole, <16 x i32> poison, {_mask(range(8))}
  %high = shufflevector <16 x i32> %whole, <16 x i32> poison, {_mask(range(8, 16))}
  %is_high = trunc i32 %which to i1
  %result = select i1 %is_high, <8 x i32> %high, <8 x i32> %low
  ret <8 x i32> %result
}}

define internal <8 x i64> @aie2.v16bf16.to.v16accfloat(<16 x bfloat> %narrow) alwaysinline {{
  %bits = bitcast <16 x bfloat> %narrow to <16 x i16>
  %low = zext <16 x i16> %bits to <16 x i32>
  %high = shl <16 x i32> %low, splat (i32 16)
  %result = bitcast <16 x i32> %high to <8 x i64>
  ret <8 x i64> %result
}}

define internal <16 x i32> @aie2.vshuffle(<16 x i32> %a, <16 x i32> %b, i32 %mode) alwaysinline {{
  switch i32 %mode, label %other [{" ".join(f"i32 {m}, label %mode{m}" for m in _SHUFFLES)}]
{"".join(_shuffle(mode, *how) for mode, how in _SHUFFLES.items())}
other:
  call void @core.require(i1 false, i32 {Fault.SHUFFLE}, i32 %mode)
  ret <16 x i32> %a
}}

; Rounds as the control register says: to nearest even, or towards minus infinity as after a reset.
define internal <16 x bfloat> @aie2.v16accfloat.to.v16bf16(<8 x i64> %sum) alwaysinline {{
  %bits = bitcast <8 x i64> %sum to <16 x i32>
  %top = lshr <16 x i32> %bits, splat (i32 16)
  %odd = and <16 x i32> %top, splat (i32 1)
  %to_even = add <16 x i32> %odd, splat (i32 32767)
  %sign = ashr <16 x i32> %bits, splat (i32 31)
  %down = and <16 x i32> %sign, splat (i32 65535)
  %mode = load i32, {_slot(Slot.ROUNDING)}
  %is_even = icmp eq i32 %mode, {ROUND_TO_EVEN}
  %bias = select i1 %is_even, <16 x i32> %to_even, <16 x i32> %down
  %biased = add <16 x i32> %bits, %bias
  %rounded = lshr <16 x i32> %biased, splat (i32 16)
  %value = bitcast <8 x i64> %sum to <16 x float>
  %is_nan = fcmp uno <16 x float> %value, %value
  %quiet = or <16 x i32> %top, splat (i32 64)
  %chosen = select <16 x i1> %is_nan, <16 x i32> %quiet, <16 x i32> %rounded
  %narrow = trunc <16 x i32> %chosen to <16 x i16>
  %result = bitcast <16 x i16> %narrow to <16 x bfloat>
  ret <16 x bfloat> %result
}}
"""


def _widen(name: str, lanes: int, bit: int) -> str:
    return f"""
  %{name}_bit = and i32 %conf, {1 << bit}
  %{name}_has_sign = icmp ne i32 %{name}_bit, 0
  %{name}_signed = sext <{lanes} x i8> %{name}_bytes to <{lanes} x i32>
  %{name}_unsigned = zext <{lanes} x i8> %{name}_bytes to <{lanes} x i32>
  %{name} = select i1 %{name}_has_sign, <{lanes} x i32> %{name}_signed, <{lanes} x i32> %{name}_unsigned"""
