"""The upper half of an integer product."""

from tilewright.codegen.legalize.math.term import Term, select


def high_product(left: Term, right: Term, signed: bool = False) -> Term:
    width = left.width
    if width <= 32:
        wide = max(8, 1 << (2 * width - 1).bit_length())
        return (left.resized(wide, signed) * right.resized(wide, signed) >> width).resized(width)
    if signed:
        return high_product(left, right) - select(left < 0, right, 0) - select(right < 0, left, 0)
    # No vector unit has 128-bit lanes, so multiply by halves. No partial sum overflows.
    if width < 64:
        a, b = left.resized(64) << 64 - width, right.resized(64)
        return high_product(a, b).resized(width)
    mask = (1 << 32) - 1
    a_low, a_high, b_low, b_high = left & mask, left >> 32, right & mask, right >> 32
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & mask)
    return a_high * b_high + (first >> 32) + (second >> 32)
