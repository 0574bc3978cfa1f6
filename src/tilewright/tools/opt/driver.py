"""Parses, runs passes and prints, for a whole file or for each part of a split one."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tilewright.errors import Error
from tilewright.frontend.parse import parse
from tilewright.frontend.verify import verify
from tilewright.ir.forms.printer import to_text
from tilewright.ir.memrefs.scopes import name_of
from tilewright.ir.passes import Pass, listening, location_of
from tilewright.tools.opt.diagnostics import Diagnostic, mismatches


@dataclass
class Driver:
    passes: Sequence[tuple[Pass, Sequence[str]]]
    """Each with the ops that it is nested under."""
    report: Callable[[str], None]
    """Gets diagnostics, dumps and timings."""
    split_marker: str | None = None
    allow_unregistered: bool = False
    verify_diagnostics: str | None = None
    """`all` or `only-expected`."""
    remarks: bool = False
    generic: bool = False
    print_before: bool = False
    print_after: bool = False
    failed: bool = field(default=False, init=False)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float), init=False)

    def run(self, source: str, name: str) -> str:
        """The IR after the passes. A part that fails gives none, and the others still run."""
        outputs = []
        for part in _split(source, self.split_marker):
            diagnostics: list[Diagnostic] = []
            try:
                outputs.append(self._run_part(part, name, diagnostics))
            except Error as error:
                outputs.append("")
                diagnostics.append(Diagnostic("error", error.message, error.location))
            if self.verify_diagnostics is not None:
                diagnostics = mismatches(diagnostics, part, name, self.verify_diagnostics == "only-expected")
            for diagnostic in diagnostics:
                self.failed |= diagnostic.severity == "error"
                if diagnostic.is_shown:
                    is_here = diagnostic.location is not None and diagnostic.location.file == name
                    self.report(diagnostic.render(source.split("\n") if is_here else ()))
        return f"{self.split_marker}\n".join(outputs)

    def _run_part(self, source: str, name: str, diagnostics: list[Diagnostic]) -> str:
        with self._timed("Parser"):
            module = parse(source, name=name, allow_unregistered=self.allow_unregistered, compilable=False)
        for step, anchors in self.passes:

            def remark(op: Operation, reason: str, step: Pass = step) -> None:
                message = f"{step.name} leaves {name_of(op)} as it is: {reason}"
                diagnostics.append(Diagnostic("remark", message, location_of(op), self.remarks))

            if self.print_before:
                self._dump("Before", step, module)
            with self._timed(step.name), listening(remark):
                _run_nested(step, module, anchors)
            if self.print_after:
                self._dump("After", step, module)
            with self._timed("Verifier"):
                _verify_after(step, module)
        with self._timed("Output"):
            return self._text(module)

    def _text(self, module: ModuleOp) -> str:
        return to_text(module, generic=self.generic).rstrip("\n") + "\n\n"

    def _dump(self, when: str, step: Pass, module: ModuleOp) -> None:
        heading = f"// -----// IR Dump {when} {type(step).__name__} ({step.name}) //----- //"
        self.report(f"{heading}\n{self._text(module)}")

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - start

    def timing_report(self) -> str:
        total, rule = sum(self.seconds.values()), f"==={'-' * 73}==="
        rows = [
            f"  {seconds:8.4f} ({100 * seconds / total:5.1f}%)  {name}"
            for name, seconds in (*self.seconds.items(), ("Total", total))
        ]
        title = "... Execution time report ...".center(len(rule)).rstrip()
        summary = f"  Total Execution Time: {total:.4f} seconds\n"
        return "\n".join([rule, title, rule, summary, "  ----Wall Time----  ----Name----", *rows])


def _split(source: str, marker: str | None) -> Iterator[str]:
    """Each part starts with blank lines in place of those before it, so that its locations are the file's."""
    parts = [source] if marker is None else re.split(rf"(?m)^[ \t]*{re.escape(marker)}[ \t\r]*$", source)
    lines = 0
    for part in parts:
        yield "\n" * lines + part
        lines += part.count("\n")


def _run_nested(step: Pass, module: ModuleOp, anchors: Sequence[str]) -> None:
    if not anchors:
        _run_pass(step, module)
        return
    anchor, *rest = anchors
    if anchor != "builtin.module" and not rest:
        with _functions_only(module):
            _run_pass(step, module)
    for inner in [op for op in module.ops if isinstance(op, ModuleOp) and anchor != "func.func"]:
        _run_nested(step, inner, rest)


@contextmanager
def _functions_only(module: ModuleOp) -> Iterator[None]:
    """Takes out the code that is in no function. Globals and exports stay, since passes look them up."""
    block = module.body.block
    others = {
        position: op
        for position, op in enumerate(block.ops)
        if not isinstance(op, func.FuncOp) and (op.regions or op.operands or op.results)
    }
    for op in others.values():
        op.detach()
    yield
    for position, op in others.items():
        if (following := next(islice(block.ops, position, None), None)) is None:
            block.add_op(op)
        else:
            block.insert_op_before(op, following)


def _run_pass(step: Pass, module: ModuleOp) -> None:
    try:
        step.run(module)
    except Error:
        raise
    except Exception as fault:
        # Most of the pipeline's passes assume what the passes before them guarantee.
        raise Error(
            f"--{step.name} cannot handle this IR ({fault!r}); it may expect the form of a later stage, "
            "which `tilewright compile --compile-to=STAGE` prints"
        ) from fault


def _verify_after(step: Pass, module: ModuleOp) -> None:
    try:
        verify(module)
    except Error as error:
        raise Error(f"the IR is invalid after --{step.name}: {error.message}", error.location) from None
