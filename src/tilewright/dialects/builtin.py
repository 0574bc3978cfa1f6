"""The `builtin` dialect, which is xDSL's own."""

from xdsl.dialects.builtin import Builtin

OPS, ATTRIBUTES = list(Builtin.operations), list(Builtin.attributes)
