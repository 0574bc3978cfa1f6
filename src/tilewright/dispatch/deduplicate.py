"""Keep one of each set of dispatches that have the same structure.

Before:  hal.dispatch @d0 bindings(%a, %b, %p)      After:  hal.dispatch @d0 bindings(%a, %b, %p)
         hal.dispatch @d1 bindings(%a, %p, %q)              hal.dispatch @d0 bindings(%a, %p, %q)

Values count by where they are defined, so `x * y` and `x * x` stay different.
"""

from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr

from tilewright.dialects import hal
from tilewright.ir.builder import erase
from tilewright.ir.forms.structure import fingerprint
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.program import dispatch_functions


class Deduplicate(Pass):
    name = "deduplicate-dispatches"

    def run(self, module: ModuleOp) -> None:
        first: dict[Hashable, SymbolRefAttr] = {}
        twins: dict[SymbolRefAttr, SymbolRefAttr] = {}
        for function in dispatch_functions(module):
            symbol = SymbolRefAttr(function.sym_name)
            if (kept := first.setdefault(fingerprint(function), symbol)) is not symbol:
                twins[symbol] = kept
                erase(function)
        for export in ops_of(module, hal.ExportOp):
            if export.function in twins:
                erase(export)
        for call in ops_of(module, hal.DispatchOp):
            call.function = twins.get(call.function, call.function)
