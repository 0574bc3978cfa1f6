"""Families of programs whose shape tempts a compiler to walk the same ops again and again.

Each is a function of a count, and its text grows in step with that count. So should the time to compile it.
The `compile-growth` suite races whole compilers on two members of each; this script shows which pass grows:

    python benchmarks/graph_families.py [FAMILY...] [--count 40]
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Sequence

from harness.cache import CACHE, writing
from harness.cases import Case

MATRIX, DYNAMIC, SQUARE = "tensor<37x100xf32>", "tensor<?x100xf32>", "tensor<32x32xf32>"
GROWTH = 4


def _main(arguments: dict[str, str], lines: Sequence[str], results: dict[str, str]) -> str:
    listed = ", ".join(f"%{name}: {type}" for name, type in arguments.items())
    names, types = ", ".join(f"%{name}" for name in results), ", ".join(results.values())
    return "\n".join([f"func.func @main({listed}) -> ({types}) {{", *lines, f"return {names} : {types}", "}"])


def _constant(name: str, number: float, type: str) -> str:
    return f"%{name} = arith.constant dense<{number:.1f}> : {type}"


def _matmul(name: str, left: str, right: str) -> str:
    operands = f"ins(%{left}, %{right} : {SQUARE}, {SQUARE}) outs(%zeros : {SQUARE})"
    return f"%{name} = linalg.matmul {operands} -> {SQUARE}"


def shared_values(count: int, type: str = MATRIX) -> str:
    """A chain of diamonds: there are 2 ** count paths from the input to the result."""
    lines = []
    for n in range(count):
        lines += [
            f"%a{n} = arith.addf %v{n}, %y : {type}",
            f"%b{n} = arith.mulf %v{n}, %y : {type}",
            f"%v{n + 1} = arith.subf %a{n}, %b{n} : {type}",
        ]
    return _main({"v0": type, "y": type}, lines, {f"v{count}": type})


def dynamic_diamonds(count: int) -> str:
    return shared_values(count, DYNAMIC)


def many_results(count: int) -> str:
    """Every step of a chain is returned."""
    lines = [f"%v{n + 1} = math.absf %v{n} : {MATRIX}" for n in range(count)]
    return _main({"v0": MATRIX}, lines, {f"v{n + 1}": MATRIX for n in range(count)})


def many_users(count: int) -> str:
    """One value feeds every result."""
    lines = [f"%e = math.exp %x : {MATRIX}"]
    for n in range(count):
        lines += [_constant(f"c{n}", n + 2, MATRIX), f"%v{n} = arith.mulf %e, %c{n} : {MATRIX}"]
    return _main({"x": MATRIX}, lines, {f"v{n}": MATRIX for n in range(count)})


def many_arguments(count: int) -> str:
    """A sum of arguments whose sizes are known only at run time, and so are all compared."""
    lines = [f"%v{n + 1} = arith.addf %v{n}, %x{n} : {DYNAMIC}" for n in range(count)]
    arguments = {"v0": DYNAMIC} | {f"x{n}": DYNAMIC for n in range(count)}
    return _main(arguments, lines, {f"v{count}": DYNAMIC})


def live_products(count: int) -> str:
    """A chain of products, and then the chain backwards: all are alive at once, as in training."""
    lines = [_constant("zeros", 0, SQUARE), *(_matmul(f"v{n + 1}", f"v{n}", "w") for n in range(count))]
    lines += [_matmul(f"v{count + n + 1}", f"v{count + n}", f"v{count - n}") for n in range(count)]
    return _main({"v0": SQUARE, "w": SQUARE}, lines, {f"v{2 * count}": SQUARE})


def reshapes(count: int) -> str:
    """Elementwise ops with a reshape between each two."""
    flat, lines = "tensor<3700xf32>", []
    for n in range(count):
        lines += [
            f"%f{n} = tensor.collapse_shape %v{n} [[0, 1]] : {MATRIX} into {flat}",
            f"%g{n} = arith.mulf %f{n}, %f{n} : {flat}",
            f"%m{n} = tensor.expand_shape %g{n} [[0, 1]] output_shape [37, 100] : {flat} into {MATRIX}",
            f"%v{n + 1} = arith.addf %m{n}, %v{n} : {MATRIX}",
        ]
    return _main({"v0": MATRIX}, lines, {f"v{count}": MATRIX})


def row_updates(count: int) -> str:
    """Each row of a tensor is computed from the row before it."""
    whole, row, lines = f"tensor<{count + 1}x100xf32>", "tensor<1x100xf32>", []
    for n in range(count):
        lines += [
            f"%r{n} = tensor.extract_slice %v{n}[{n}, 0] [1, 100] [1, 1] : {whole} to {row}",
            f"%s{n} = arith.addf %r{n}, %r{n} : {row}",
            f"%v{n + 1} = tensor.insert_slice %s{n} into %v{n}[{n + 1}, 0] [1, 100] [1, 1]"
            f" : {row} into {whole}",
        ]
    return _main({"v0": whole}, lines, {f"v{count}": whole})


def concatenation(count: int) -> str:
    """Pieces whose sizes are known only at run time."""
    names, types = ", ".join(f"%x{n}" for n in range(count)), ", ".join([DYNAMIC] * count)
    line = f"%all = tensor.concat dim(0) {names} : ({types}) -> {DYNAMIC}"
    return _main({f"x{n}": DYNAMIC for n in range(count)}, [line], {"all": DYNAMIC})


def softmaxes(count: int) -> str:
    """Row reductions that could all join one dispatch."""
    lines = [
        f"%v{n + 1} = linalg.softmax dimension(1) ins(%v{n} : {DYNAMIC}) outs(%v{n} : {DYNAMIC}) -> {DYNAMIC}"
        for n in range(count)
    ]
    return _main({"v0": DYNAMIC}, lines, {f"v{count}": DYNAMIC})


def branches(count: int) -> str:
    """One `scf.if` after another."""
    lines = [
        f"%v{n + 1} = scf.if %c -> {MATRIX} {{ %s = arith.addf %v{n}, %y : {MATRIX}"
        f" scf.yield %s : {MATRIX} }} else {{ scf.yield %v{n} : {MATRIX} }}"
        for n in range(count)
    ]
    return _main({"v0": MATRIX, "y": MATRIX, "c": "i1"}, lines, {f"v{count}": MATRIX})


def calls(count: int) -> str:
    """Functions that each call the one before."""
    header = f"func.func private @f{{}}(%x: {MATRIX}) -> {MATRIX}"
    texts = [f"{header.format(0)} {{ return %x : {MATRIX} }}"]
    for n in range(count):
        body = f"%y = call @f{n}(%x) : ({MATRIX}) -> {MATRIX} %z = arith.addf %y, %x : {MATRIX}"
        texts.append(f"{header.format(n + 1)} {{ {body} return %z : {MATRIX} }}")
    call = f"%y = call @f{count}(%x) : ({MATRIX}) -> {MATRIX}"
    return "\n".join([*texts, _main({"x": MATRIX}, [call], {"y": MATRIX})])


FAMILIES: dict[str, Callable[[int], str]] = {
    family.__name__: family
    for family in (
        *(shared_values, dynamic_diamonds, many_results, many_users, many_arguments, live_products),
        *(reshapes, row_updates, concatenation, softmaxes, branches, calls),
    )
}


def cases() -> list[Case]:
    """A small and a large member of each family."""
    found = []
    for name, family in FAMILIES.items():
        for count in (30, 300):
            path = CACHE / "families" / f"{name}_{count}.mlir"
            with writing(path) as partial:
                partial.write_text(family(count))
            found.append(Case(path.stem, "compile", path))
    return found


def calls_by_pass(source: str, until: str = "codegen") -> Counter[str]:
    """The function calls that each pass makes. Unlike times, these are the same on every run."""
    from tilewright import pipeline
    from tilewright.frontend.parse import parse
    from tilewright.options import Options

    counts, running = Counter[str](), 0

    def count(*_: object) -> None:
        nonlocal running
        running += 1

    def finished(name: str) -> None:
        nonlocal running
        counts[name], running = counts[name] + running // 2, 0  # A call and its return are two events.

    sys.setprofile(count)
    try:
        module = parse(source)
        finished("parse")
        pipeline.lower(module, Options(threads=2), until, lambda step, *_: finished(step.name))
    finally:
        sys.setprofile(None)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--count", type=int, default=40)
    arguments = parser.parse_args()
    calls_by_pass(live_products(1) + softmaxes(1).replace("@main", "@other"))  # Imports and tables.
    for name in arguments.families or FAMILIES:
        small, large = (calls_by_pass(FAMILIES[name](arguments.count * times)) for times in (1, GROWTH))
        steep = [
            f"{step} {calls / small[step]:.1f}x ({calls / large.total():.0%})"
            for step, calls in large.most_common()
            if calls > 1.15 * GROWTH * small[step] and calls > large.total() / 200
        ]
        print(
            f"{name}: {GROWTH}x the program, {large.total() / small.total():.1f}x the calls", *steep, sep="; "
        )


if __name__ == "__main__":
    main()
