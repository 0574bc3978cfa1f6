"""The `ub` dialect: a value that may be anything."""

from xdsl.dialects import ub

from tilewright.dialects.syntax.define import amend

OPS = [amend(ub.PoisonOp, " attributes| <$value>| : type(result)")]
ATTRIBUTES = [ub.PoisonAttr]
