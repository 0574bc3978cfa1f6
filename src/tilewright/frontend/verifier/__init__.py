"""What each op requires beyond the number and kind of its operands. Importing a module adds its rules."""

from tilewright.frontend.verifier import (  # noqa: F401
    affine,
    arithmetic,
    complex,
    control,
    iree,
    memref,
    shaped,
    symbols,
    tensor,
    vector,
)
from tilewright.frontend.verifier.common import RULES

__all__ = ["RULES"]
