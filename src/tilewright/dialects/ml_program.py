"""The globals of the `ml_program` dialect. torch-mlir keeps its random seed in one."""

from xdsl.dialects import ml_program
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Dialect
from xdsl.irdl import operand_def, prop_def, result_def

from tilewright.dialects.syntax.codecs import VISIBILITY, Flag, Name
from tilewright.dialects.syntax.define import amend, define
from tilewright.dialects.syntax.template import Template

GlobalOp = amend(
    ml_program.GlobalOp,
    Template(
        "$sym_visibility| $is_mutable| $sym_name|($value)| : $type attributes",
        sym_visibility=VISIBILITY,
        is_mutable=Flag("mutable"),
        sym_name=Name(),
    ),
    required={"sym_visibility": StringAttr("public")},
)

MlProgram = Dialect(
    "ml_program",
    [
        GlobalOp,
        *(
            define(
                f"ml_program.{name}",
                Template("$global : type(result) attributes"),
                symbol=prop_def(SymbolRefAttr, prop_name="global"),
                result=result_def(),
            )
            for name in ("global_load", "global_load_const")
        ),
        define(
            "ml_program.global_store",
            Template("$global = %value : type(value) attributes"),
            symbol=prop_def(SymbolRefAttr, prop_name="global"),
            value=operand_def(),
        ),
    ],
)
