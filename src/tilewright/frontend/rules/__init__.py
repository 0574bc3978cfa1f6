"""What each op requires beyond the number and kind of its operands. Importing a module adds its rules."""

from tilewright.frontend.rules import affine, arithmetic, control, iree, shaped, symbols, vector
from tilewright.frontend.rules.common import RULES

__all__ = ["RULES", "affine", "arithmetic", "control", "iree", "shaped", "symbols", "vector"]
