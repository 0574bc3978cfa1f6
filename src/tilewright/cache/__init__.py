"""The compile cache. It is only ever a shortcut: when it cannot be read or written, the work is done again.

`keys` names a piece of work, `directory` keeps bytes under such names, and `programs` keeps whole modules.
"""

from tilewright.cache.directory import DIRECTORY_VARIABLE, LIMIT_VARIABLE, load, store
from tilewright.cache.keys import compiler_state, installed, key

__all__ = ["DIRECTORY_VARIABLE", "LIMIT_VARIABLE", "compiler_state", "installed", "key", "load", "store"]
