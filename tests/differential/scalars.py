"""Random `arith` and `math` ops, on scalars or on whole tensors of one type."""

from dataclasses import replace
from math import inf

from differential import facts
from differential.facts import Facts, whole
from differential.program import ELEMENTS, Value, Writer, listed, width
from tilewright.elements import FLOATS

_INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_FLOAT_PREDICATES = (
    "oeq",
    "ogt",
    "oge",
    "olt",
    "ole",
    "one",
    "ord",
    "ueq",
    "ugt",
    "uge",
    "ult",
    "ule",
    "une",
    "uno",
)
_DIVISIONS = ("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui")
_SHIFTS = ("shli", "shrsi", "shrui")
_TOTAL = ("addi", "addi", "subi", "muli", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui")

_SMOOTH = {"tanh": 1, "erf": 1.2, "sin": 1, "cos": 1, "atan": 1.6, "exp": 8, "expm1": 8, "exp2": 4, "sinh": 4}
"""A bound on the value and on the slope, between -2 and 2."""
_ULPS = 8


def op(w: Writer, name: str, *operands: Value, known: Facts | None = None) -> Value:
    name = name if "." in name else f"arith.{name}"
    return w.emit(w.like(operands[-1], known), f"{name} {listed(operands)} : {operands[-1].type}")


def number(w: Writer, value: float, like: Value) -> Value:
    return w.constant(value, like.element, like)


def cast(w: Writer, name: str, value: Value, element: str, known: Facts | None = None) -> Value:
    result = w.like(value, known, element)
    return w.emit(result, f"arith.{name} {value} : {value.type} to {result.type}")


def compare(w: Writer, predicate: str, a: Value, b: Value) -> Value:
    return w.emit(
        w.like(a, None, "i1"), f"arith.cmp{'f' if a.is_float else 'i'} {predicate}, {a}, {b} : {a.type}"
    )


def select(w: Writer, condition: Value, a: Value, b: Value) -> Value:
    types = a.type if condition.shape is None else f"{condition.type}, {a.type}"
    return w.emit(w.like(a, a.facts | b.facts), f"arith.select {condition}, {a}, {b} : {types}")


def add(w: Writer, a: Value, b: Value) -> Value:
    return (
        op(w, "addf", a, b, known=facts.added(a.facts, b.facts, a.element))
        if a.is_float
        else op(w, "addi", a, b)
    )


def clamp(w: Writer, x: Value, bound: float) -> Value:
    """Between -bound and bound, and never NaN."""
    if x.facts.bound <= bound:
        return x
    if x.facts.bound == inf:
        x = select(w, compare(w, "uno", x, x), number(w, 1, x), x).but(facts=x.facts)
    known = replace(x.facts, bound=bound)
    return op(w, "minimumf", op(w, "maximumf", x, number(w, -bound, x)), number(w, bound, x), known=known)


def small(w: Writer, x: Value, bound: int) -> Value:
    """A value within a bound that still depends on all of `x`, and is whole if `x` is exact."""
    if not x.is_float or (x.facts.bound <= bound and (x.facts.is_whole or x.facts.error)):
        return x
    if x.facts.error:
        return clamp(w, x, bound)
    integer = cast(w, "fptosi", clamp(w, x, 2**15) if w.portable else x, "i32")
    return cast(w, "sitofp", op(w, "remsi", integer, number(w, bound + 1, integer)), x.element, whole(bound))


def convert(w: Writer, x: Value, element: str) -> Value:
    """To another type. An inexact float can only become another float."""
    if x.element == element:
        return x
    narrows = width(element) < width(x.element)
    if x.is_float and element in FLOATS:
        if width(element) == width(x.element):
            return convert(w, convert(w, x, "f32"), element)
        x = clamp(w, x, 1000) if x.facts.error else x
        known = facts.rounded(x.facts, element) if narrows else x.facts
        return cast(w, "truncf" if narrows else "extf", x, element, known)
    if x.is_float:
        if x.facts.error:
            return convert(w, compare(w, "oeq", x, x), element)
        if element == "i1":
            return compare(w, "ogt", x, number(w, 0, x))
        if w.portable:
            return cast(w, "fptosi", clamp(w, x, 100), element)
        return cast(w, w.one_of("fptosi", "fptosi", "fptoui"), x, element)
    sign = w.one_of("s", "s", "u")
    if element not in FLOATS:
        return cast(w, "trunci" if narrows else f"ext{sign}i", x, element)
    if width(x.element) > 8 and w.chance(0.7):
        return cast(w, "sitofp", op(w, "remsi", x, number(w, 5, x)), element, whole(4))
    return cast(w, f"{sign}itofp", x, element, facts.rounded(whole(2.0 ** width(x.element)), element))


def _integer_op(w: Writer, a: Value, b: Value) -> Value:
    if a.element == "i1":
        return op(w, w.one_of("andi", "ori", "xori"), a, b)
    name = w.one_of(
        *_TOTAL, *_TOTAL, *_DIVISIONS, *_SHIFTS, "math.absi", "math.ctlz", "math.cttz", "math.ctpop"
    )
    if name.startswith("math."):
        return op(w, name, a)
    if name in _SHIFTS and (w.portable or w.chance(0.7)):
        b = op(w, "andi", b, number(w, width(b.element) - 1, b))
    if name in _DIVISIONS and w.portable:
        b = op(w, "ori", op(w, "andi", b, number(w, 63, b)), number(w, 1, b))
    return op(w, name, a, b)


def _float_op(w: Writer, a: Value, b: Value) -> Value:
    kind = w.one_of(
        "add", "add", "add", "mul", "mul", "order", "order", "sign", "divide", "round", "smooth", "root"
    )
    element, is_exact = a.element, not (a.facts.error or b.facts.error)
    if kind == "order":
        name = w.one_of("maximumf", "maximumf", "minimumf", "maxnumf", "minnumf")
        known = a.facts | b.facts
        return op(
            w, name, a, b, known=replace(known, knows_zero_sign=known.knows_zero_sign and "num" not in name)
        )
    if kind == "sign":
        return op(w, w.one_of("negf", "math.absf"), a)
    if kind == "round" and is_exact:
        name = w.one_of("floor", "ceil", "round", "roundeven", "trunc")
        known = replace(a.facts, bound=a.facts.bound + 1, is_whole=a.facts.bound < inf)
        return op(w, f"math.{name}", a, known=facts.rounded(known, element))
    if kind == "root" and is_exact:
        return op(w, "math.sqrt", a, known=Facts(knows_zero_sign=a.facts.knows_zero_sign))
    if kind == "divide" and is_exact:
        if b.facts.knows_zero_sign and w.chance(0.5):
            return op(w, "divf", a, b, known=Facts(knows_zero_sign=a.facts.knows_zero_sign))
        b = clamp(w, b, 1000)
        return op(
            w,
            "divf",
            a,
            add(w, op(w, "math.absf", b), number(w, 1, b)),
            known=replace(a.facts, is_whole=False),
        )
    if kind == "smooth":
        name, a = w.one_of(*_SMOOTH), clamp(w, a, 2)
        error = _SMOOTH[name] * (
            a.facts.error + (_ULPS if width(element) > 16 else 1) * facts.epsilon(element)
        )
        return op(w, f"math.{name}", a, known=Facts(_SMOOTH[name], False, error, False))
    if kind == "mul":
        a, b = clamp(w, a, 128), clamp(w, b, 128)
        return op(w, "mulf", a, b, known=facts.multiplied(a.facts, b.facts, element))
    if not is_exact:
        a, b = clamp(w, a, 1024), clamp(w, b, 1024)
    return op(w, w.one_of("addf", "subf"), a, b, known=facts.added(a.facts, b.facts, element))


def combine(w: Writer, a: Value, b: Value) -> Value:
    """One random op on two values of one type."""
    if w.chance(0.12) and not (a.facts.error or b.facts.error):
        condition = compare(w, w.one_of(*(_FLOAT_PREDICATES if a.is_float else _INTEGER_PREDICATES)), a, b)
        if a.shape is None and w.chance(0.2):
            return _branch(w, condition, a, b)
        return select(w, condition, a, b)
    return _float_op(w, a, b) if a.is_float else _integer_op(w, a, b)


def _branch(w: Writer, condition: Value, a: Value, b: Value) -> Value:
    with w.region() as end:
        computed = combine(w, a, b)
        text = end(f"scf.yield {computed} : {a.type}")
    result = w.like(a, computed.facts | b.facts)
    return w.emit(
        result, f"scf.if {condition} -> ({a.type}) {{\n{text}\n}} else {{\n  scf.yield {b} : {b.type}\n}}"
    )


def expression(w: Writer, values: list[Value], element: str) -> Value:
    """A value of a type that depends on all of `values`."""
    result, *others = values
    for other in [*others, *[None] * w.one_of(0, 1, 1, 2)]:
        if other is None:
            other = w.one_of(result, values[0], None) or number(w, w.one_of(0, 1, 2, -1, 3, -5, 7), result)
        if other.facts.error and not result.is_float:
            result, other = other, result
        result = combine(w, result, convert(w, other, result.element))
    return convert(w, result, element)


def next_element(w: Writer, value: Value) -> str:
    """The type of a result: most often that of the operand."""
    if w.chance(0.75):
        return value.element
    return w.one_of(*(element for element in ELEMENTS if element in FLOATS or not value.facts.error))
