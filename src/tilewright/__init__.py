"""Tilewright compiles MLIR tensor programs to native code.

The names in `__all__` are the whole public Python interface.
"""

from tilewright.api import compile, load
from tilewright.errors import Error
from tilewright.runtime.module import Module
from tilewright.session.inference import InferenceSession

__all__ = ["Error", "InferenceSession", "Module", "compile", "load"]
