"""Every arithmetic instruction against the reference, on the values where implementations differ."""

import itertools

import numpy as np
import pytest
from vmvx.agreement import generic, outcome

from tilewright.elements import DTYPES, FLOATS
from tilewright.ir.builder import FLOAT_PREDICATES, INTEGER_PREDICATES
from tilewright.runtime.vm.arithmetic import ROUNDING_MODES

INTEGERS = ("i1", "i4", "i8", "i32", "i64")
SOME_FLOATS = ("f64", "f32", "f16", "bf16", "f8E4M3FN")


def edges(element):
    if element in FLOATS:
        values = [
            0,
            0.5,
            1,
            1.5,
            2.5,
            3,
            0.1,
            1e-40,
            127.5,
            257 + 1e-9,
            65520,
            2**31,
            2**63,
            1e300,
            np.inf,
            np.nan,
        ]
        with np.errstate(all="ignore"):
            return np.array([*values, *np.negative(values), -0.0]).astype(DTYPES[element])
    bits, dtype = int(element[1:]), DTYPES[element]
    values = [
        0,
        1,
        2,
        3,
        7,
        bits - 1,
        bits,
        -1,
        -2,
        -7,
        2 ** (bits - 1),
        2 ** (bits - 1) - 1,
        2**40 + 2**32 + 1,
    ]
    return np.array([value % 2**bits for value in values], f"u{dtype.itemsize}").view(dtype)


def compare(elements, lines, ulps=0):
    """`lines` holds the text and the result type of each op on %a, %b and %c. All run over every combination."""
    grid = [axis.reshape(-1) for axis in np.meshgrid(*map(edges, elements))]
    types = [type for _, type in lines]
    body = "\n".join(text if "=" in text else f"%r{i} = {text}" for i, (text, _) in enumerate(lines))
    names = ", ".join(f"%r{i}" for i in range(len(lines)))
    operands = " ".join(f"{len(grid[0])}x{type}" for type in [*elements, *types])
    source = generic(
        "i" + "; i" * (len(elements) + len(types)),
        "p",
        operands,
        f"{body}\n linalg.yield {names} : {', '.join(types)}",
        len(types),
    )
    arguments = [*grid, *(np.zeros(len(grid[0]), DTYPES[type]) for type in types)]
    results = (outcome(source, arguments, target=target)[len(grid) :] for target in ("vmvx", "reference"))
    for (text, type), ours, theirs in zip(lines, *results):
        if type not in FLOATS:
            assert ours.tobytes() == theirs.tobytes(), text
            continue
        is_number = ~np.isnan(theirs.astype(np.float64))
        assert np.array_equal(~np.isnan(ours.astype(np.float64)), is_number), text
        distance = np.subtract(*(x[is_number].view(f"i{x.itemsize}").astype(object) for x in (ours, theirs)))
        assert np.abs(distance).max() <= ulps, text


@pytest.mark.parametrize("type", INTEGERS)
def test_integers(type):
    binary = "addi subi muli andi ori xori shli shrsi shrui divsi divui remsi remui floordivsi ceildivsi ceildivui maxsi maxui minsi minui"
    lines = [
        (f"%r{i} = arith.{name}_extended %a, %b : {type}".replace("%r", f"%low{i}, %r"), type)
        for i, name in enumerate(["mulsi", "mului"])
    ]
    lines += [
        (f"%sum, %r2 = arith.addui_extended %a, %b : {type}, i1", "i1"),
        (f"math.ipowi %a, %b : {type}", type),
    ]
    lines += [(f"arith.{name} %a, %b : {type}", type) for name in binary.split()]
    lines += [(f"math.{name} %a : {type}", type) for name in ("absi", "ctlz", "cttz", "ctpop")]
    compare(
        [type] * 2, lines + [(f"arith.cmpi {name}, %a, %b : {type}", "i1") for name in INTEGER_PREDICATES]
    )


@pytest.mark.parametrize("type", SOME_FLOATS)
def test_exact_floats(type):
    binary = "arith.addf arith.subf arith.mulf arith.divf arith.remf arith.maximumf arith.minimumf arith.maxnumf arith.minnumf"
    unary = "arith.negf math.absf math.sqrt math.floor math.ceil math.trunc math.round math.roundeven"
    lines = [(f"{name} %a, %b : {type}", type) for name in (*binary.split(), "math.copysign")]
    lines += [(f"{name} %a : {type}", type) for name in unary.split()]
    lines += [(f"math.is{name} %a : {type}", "i1") for name in ("nan", "inf", "finite", "normal")]
    lines += [(f"math.fma %a, %b, %a : {type}", type), (f"math.clampf %a to [%b, %b] : {type}", type)]
    compare([type] * 2, lines + [(f"arith.cmpf {name}, %a, %b : {type}", "i1") for name in FLOAT_PREDICATES])


@pytest.mark.parametrize("type", ["f64", "f32", "bf16"])
def test_functions(type):
    unary = "exp exp2 expm1 log log2 log10 log1p rsqrt cbrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc"
    lines = [(f"math.{name} %a : {type}", type) for name in unary.split()]
    compare(
        [type] * 2, lines + [(f"math.{name} %a, %b : {type}", type) for name in ("powf", "atan2")], ulps=4
    )
    compare([type, "i64"], [(f"math.fpowi %a, %b : {type}, i64", type)], ulps=1)


@pytest.mark.parametrize("type", INTEGERS)
def test_conversions_from_integers(type):
    smaller, larger = INTEGERS[: INTEGERS.index(type)], INTEGERS[INTEGERS.index(type) + 1 :]
    pairs = [
        *itertools.product(["trunci"], smaller),
        *itertools.product(["extsi", "extui"], larger),
        *itertools.product(["sitofp", "uitofp"], SOME_FLOATS),
    ]
    compare([type], [(f"arith.{name} %a : {type} to {result}", result) for name, result in pairs])


@pytest.mark.parametrize("type", SOME_FLOATS)
def test_conversions_from_floats(type):
    size = DTYPES[type].itemsize
    lines = [
        (f"arith.{name} %a : {type} to {result}", result)
        for name in ("fptosi", "fptoui")
        for result in INTEGERS
    ]
    lines += [
        (f"arith.extf %a : {type} to {result}", result)
        for result in SOME_FLOATS
        if DTYPES[result].itemsize > size
    ]
    narrower = [result for result in SOME_FLOATS[:4] if DTYPES[result].itemsize < size]
    compare(
        [type],
        lines
        + [
            (f"arith.truncf %a {mode} : {type} to {result}", result)
            for mode in ROUNDING_MODES
            for result in narrower
        ],
    )
