"""The `ub` dialect: a value that may be anything."""

from xdsl.dialects import ub
from xdsl.ir import Dialect

from tilewright.dialects.syntax.define import amend
from tilewright.dialects.syntax.template import Template

Ub = Dialect("ub", [amend(ub.PoisonOp, Template(" attributes| <$value>| : type(result)"))], [ub.PoisonAttr])
