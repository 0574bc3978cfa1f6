"""What is known of a float value before it is computed, so that a comparison is tight and never a false alarm.

Most floats here are small whole numbers, whose sums are the same in any order. A value that a compiler may
round differently carries a bound on its error, and never reaches a comparison or a conversion.
"""

from dataclasses import dataclass, replace
from math import inf

import ml_dtypes

from tilewright.elements import FLOATS


@dataclass(frozen=True)
class Facts:
    bound: float = inf
    """No element is larger in size. Infinite if there may be an infinity or a NaN."""
    is_whole: bool = False
    error: float = 0.0
    """How far two right answers may be apart."""
    knows_zero_sign: bool = True

    def __or__(self, other: "Facts") -> "Facts":
        """Of a value that is one or the other."""
        return Facts(
            max(self.bound, other.bound),
            self.is_whole and other.is_whole,
            max(self.error, other.error),
            self.knows_zero_sign and other.knows_zero_sign,
        )


def whole(bound: float) -> Facts:
    return Facts(bound, True)


def epsilon(element: str) -> float:
    return float(ml_dtypes.finfo(FLOATS[element]).eps)


def exact_limit(element: str) -> float:
    """Every whole number up to this one is a value of the type."""
    return 2 / epsilon(element)


def rounded(facts: Facts, element: str, is_repeatable: bool = True) -> Facts:
    """After an exact result is rounded to a type. A repeatable rounding is the same on both sides."""
    if facts.is_whole and facts.bound <= exact_limit(element):
        return facts
    bound = facts.bound * (1 + epsilon(element))
    bound = bound if bound < float(ml_dtypes.finfo(FLOATS[element]).max) else inf
    if is_repeatable and not facts.error:
        return replace(facts, bound=bound, is_whole=False)
    return Facts(bound, False, facts.error + epsilon(element) * max(bound, 1), False)


def added(a: Facts, b: Facts, element: str) -> Facts:
    return rounded(replace(a | b, bound=a.bound + b.bound, error=a.error + b.error), element)


def multiplied(a: Facts, b: Facts, element: str) -> Facts:
    """A product may fuse with a sum, and then is not rounded."""
    error = a.error * b.bound + b.error * a.bound + a.error * b.error
    return rounded(replace(a | b, bound=a.bound * b.bound, error=error), element, is_repeatable=False)


def summed(initial: Facts, term: Facts, count: int, element: str) -> Facts:
    bound = initial.bound + count * term.bound
    if initial.is_whole and term.is_whole and bound <= exact_limit(element):
        return Facts(bound, True, 0.0, False)
    error = initial.error + count * term.error + 2 * (count + 1) ** 0.5 * epsilon(element) * bound
    return Facts(bound + error, False, error, False)
