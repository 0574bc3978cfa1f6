"""Every decision about how a value lies in memory. Nothing here changes the IR.

| File     | Decides                                                    | Carried out by                     |
|----------|------------------------------------------------------------|------------------------------------|
| `orders` | The order of each result's dimensions                      | `graph/layouts/materialize.py`     |
| `panels` | Panels for weights                                         | `graph/layouts/materialize.py`     |
| `panels` | Panels for an operand that is packed a block at a time     | `codegen/buffers/pack_operands.py` |
| `words`  | Which narrow elements share a word for a dot product       | `graph/layouts/prepare_operands.py`|
| `words`  | How the codes of quantized weights fill words              | `graph/quantization/storage.py`    |

A layout is an affine map from a value's indices to those of its storage: a permutation, which may also split
one dimension into panels with a `floordiv` and a `mod`.
"""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import AffineMapAttr, DictionaryAttr
from xdsl.ir import Operation
from xdsl.ir.affine import AffineMap

from tilewright.ir.indexing.affine_maps import indexing_map
from tilewright.ir.indexing.index import Index, map_indices

Layout = tuple[Index, ...]
"""The indices of the storage, over `Index.loop`s that stand for the value's own."""

ATTRIBUTE = "tw.layouts"
RESULT = -1
"""Stands for an op's result, where a position would stand for one of its operands."""


def write_layouts(op: Operation, layouts: Mapping[int, Layout]) -> None:
    op.attributes[ATTRIBUTE] = DictionaryAttr(
        {
            "result" if position == RESULT else f"operand{position}": AffineMapAttr(as_map(layout))
            for position, layout in layouts.items()
        }
    )


def take_layouts(op: Operation) -> dict[int, Layout]:
    """Reads what `write_layouts` wrote, and takes it off the op."""
    written = op.attributes.pop(ATTRIBUTE, None)
    return {
        RESULT if name == "result" else int(name.removeprefix("operand")): map_indices(map.data)
        for name, map in (written.data.items() if isinstance(written, DictionaryAttr) else ())
        if isinstance(map, AffineMapAttr)
    }


def as_map(layout: Layout) -> AffineMap:
    return indexing_map(len(set(dimensions(layout))), layout)


def dimensions(layout: Sequence[Index]) -> list[int]:
    """The value's dimension that each of the storage's comes from."""
    return [min(index.loops()) for index in layout]
