"""PyTorch's graphs of ATen ops become IR.

`decompositions` shrinks the op set, `rules/` gives each op that is left as calls of the tensor library, and
`nodes` walks a graph. `exported` reads what `torch.export` makes; `tilewright.pytorch` serves `torch.compile`.
"""

from tilewright.importers.pytorch.exported import read

__all__ = ["read"]
