"""`tilewright explain`."""

from collections.abc import Sequence
from pathlib import Path

import click

from tilewright.cli import common
from tilewright.cli.bench import seconds_option
from tilewright.errors import Error
from tilewright.options import Options


@click.command("explain")
@click.argument("file")
@click.option("-o", "--output", metavar="FILE", required=True, help="The HTML file to write.")
@common.call_options
@seconds_option
@common.compiler_options
def command(
    file: str,
    output: str,
    function: str | None,
    inputs: Sequence[str],
    seed: int,
    seconds: float,
    options: Options,
    cache: bool,
) -> None:
    """Write a page that shows what the compiler does to FILE and where the time goes."""
    from tilewright.frontend.signatures import signatures_of
    from tilewright.tools.explain.page import explain

    source, path = common.Source.of(file), Path(output)
    if options.target == "reference":
        raise Error("the reference target compiles nothing, so there is nothing to explain")
    if isinstance(source.content, Path) and path.resolve() == source.content.resolve():
        raise Error(f"{path} is the input, so it cannot be the output")
    with source.quoted_in_errors():
        program = source.parse()
        signature = common.choose_function(signatures_of(program), function)
        arguments = common.arguments_for(signature, inputs, seed, source)
        page = explain(source.name, source.content, program, options, signature.name, arguments, seconds)
    if output == "-":
        click.echo(page)
    else:
        common.write_text(path, page)
