"""The globals of the `ml_program` dialect. torch-mlir keeps its random seed in one."""

from xdsl.dialects import ml_program
from xdsl.dialects.builtin import StringAttr

from tilewright.dialects.syntax.codecs import VISIBILITY, Flag, Name
from tilewright.dialects.syntax.define import amend, define

OPS = [
    amend(
        ml_program.GlobalOp,
        "$sym_visibility| $is_mutable| $sym_name|($value)| : $type attributes",
        required={"sym_visibility": StringAttr("public")},
        sym_visibility=VISIBILITY,
        is_mutable=Flag("mutable"),
        sym_name=Name(),
    ),
    define("ml_program.global_load", "$global:symbol -> result", "$global : type(result) attributes"),
    define("ml_program.global_load_const", "$global:symbol -> result", "$global : type(result) attributes"),
    define("ml_program.global_store", "value $global:symbol", "$global = %value : type(value) attributes"),
]
