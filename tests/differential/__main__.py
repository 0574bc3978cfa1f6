"""The long run: `PYTHONPATH=tests python -m differential --count 10000`."""

import multiprocessing
import signal
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from differential import compare, iree
from differential.attention import attention
from differential.compare import Compiler, Failure
from differential.generate import generate
from differential.layers import layers
from differential.program import Function
from differential.shrink import shrink
from differential.state import stateful
from tilewright.cli.common import compiler_options
from tilewright.options import Options
from tilewright.tools import value_files


def isolated(functions: Sequence[Function], compiler: Compiler, seconds: float) -> Failure | None:
    """Compares in a process of its own, so that a crash or a hang is a failure like any other."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sender.send(compare.failure_of(functions, compiler))
    )
    child.start()
    sender.close()
    try:
        return (
            receiver.recv() if receiver.poll(seconds) else Failure("hang", f"no answer in {seconds} seconds")
        )
    except EOFError:
        child.join()
        return Failure(
            f"crash ({signal.Signals(-child.exitcode).name if child.exitcode < 0 else child.exitcode})"
        )
    finally:
        child.kill()
        child.join()


def save(functions: Sequence[Function], failure: Failure, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{functions[0].name}.mlir"
    lines = [failure.kind, *failure.details.splitlines()]
    for function in functions:
        inputs = folder / f"{function.name}.npy"
        for position, array in enumerate(function.inputs):
            value_files.write(f"{'+' if position else '@'}{inputs}", array)
        given = f" '--input=*{inputs}'" if function.inputs else ""
        lines.append(f"tilewright run {path} --function={function.name}{given} --verify")
    path.write_text(
        "".join(f"// {line}\n" for line in lines) + "\n".join(function.text for function in functions)
    )
    return path


@click.command()
@click.option("--first", default=0, help="The first seed.")
@click.option("--count", default=1000, show_default=True, help="How many programs to run.")
@click.option("--batch", default=8, show_default=True, help="How many functions go in one module.")
@click.option(
    "--stage",
    type=click.Choice(["input", "graph", "dispatch", "codegen"]),
    help="Interpret the IR after a stage.",
)
@click.option("--state", is_flag=True, help="Programs that change globals and arguments, each called twice.")
@click.option("--attention", "attends", is_flag=True, help="Attention in many forms, with many masks.")
@click.option("--layers", "has_weights", is_flag=True, help="Products with weights, many of them quantized.")
@click.option("--iree", "tools", type=Path, help="Compare with the IREE in this directory of tools.")
@click.option(
    "--timeout", default=120.0, show_default=True, help="The seconds after which a module counts as hung."
)
@click.option(
    "--shrink",
    "shrinks",
    default=2,
    show_default=True,
    help="How many failures of one kind to shrink and save.",
)
@click.option(
    "--failures", "folder", type=Path, default="failures", show_default=True, help="Where to save them."
)
@compiler_options
def main(
    first: int,
    count: int,
    batch: int,
    stage: str | None,
    state: bool,
    attends: bool,
    has_weights: bool,
    tools: Path | None,
    timeout: float,
    shrinks: int,
    folder: Path,
    options: Options,
    cache: bool,
) -> None:
    """Compares random programs with the reference interpreter."""
    compiler = (
        iree.compiler(tools)
        if tools
        else compare.after_stage(stage, options)
        if stage
        else compare.target(options)
    )
    with suppress(Exception):  # Only so that the children find the compiler imported.
        compare.target(options)("".join(generate(seed).text for seed in range(4)))
    kinds: Counter[str] = Counter()

    def report(functions: list[Function], failure: Failure) -> None:
        kinds[failure.kind] += 1
        where = functions[0].name
        if kinds[failure.kind] <= max(shrinks, 1) or failure.kind == "wrong result":
            if (
                shrinks
                and len(functions) == 1
                and failure.kind != "hang"
                and not failure.kind.startswith("reference")
            ):
                functions = [
                    shrink(
                        functions[0],
                        lambda f: getattr(isolated([f], compiler, timeout), "kind", None) == failure.kind,
                    )
                ]
            where = save(functions, isolated(functions, compiler, timeout) or failure, folder)
        click.echo(f"{where}: {failure.kind}")

    def has_failure(functions: list[Function]) -> bool:
        failure = isolated(functions, compiler, timeout)
        halves = (
            [functions[: len(functions) // 2], functions[len(functions) // 2 :]] if len(functions) > 1 else []
        )
        if failure is not None and not sum(map(has_failure, halves)):
            report(functions, failure)
        return failure is not None

    start, seeds = time.monotonic(), range(first, first + count)
    make = stateful if state else attention if attends else layers if has_weights else None
    make = make or partial(generate, portable=tools is not None)
    for done in range(0, count, batch):
        has_failure(list(map(make, seeds[done : done + batch])))
        if (done + batch) // 100 > done // 100:
            click.echo(f"{done + batch} programs so far, {kinds.total()} failed")
    for kind, times in kinds.most_common():
        click.echo(f"{times:6} {kind}")
    click.echo(f"{count} programs in {time.monotonic() - start:.0f} s, {kinds.total()} failed")
    raise SystemExit(bool(kinds))


main()
