"""The `linalg` dialect. A named op carries the maps and body that its row of the table gives it."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from tilewright.dialects.linalg import STRUCTURED_OPS, StructuredOp
from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.reference import structured
from tilewright.reference.buffers import Buffer, elements, window
from tilewright.reference.interpreter import Frame, Value, attribute, groups, implements, integers, mixed
from tilewright.reference.numbers import round_to
from tilewright.reference.tensors import spelled


@implements(*(kind.name for kind in STRUCTURED_OPS))
def _structured(frame: Frame, op: StructuredOp, *operands: Value) -> list[Value]:
    count = op.input_count
    return structured.run(frame, op.body, op.maps, op.reductions, operands[:count], operands[count:])


@implements("linalg.index")
def _index(frame: Frame, op: Operation) -> Value:
    return frame.loops[attribute(op, "dim").value.data]


def deliver(results: Sequence[Array], outputs: Sequence[Array | Buffer]) -> list[Value]:
    """Writes the results whose destination is a memref, and returns the others."""
    for result, output in zip(results, outputs):
        if result.shape != (shape := elements(output).shape):
            raise Error(
                f"sizes do not match: the result is {spelled(result.shape)}, its destination {spelled(shape)}"
            )
        if isinstance(output, Buffer):
            output.writable[...] = result
    return [result for result, output in zip(results, outputs) if not isinstance(output, Buffer)]


def softmax(scores: Array, axis: int | tuple[int, ...]) -> Array:
    powers = np.exp(scores - np.max(scores, axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / np.sum(powers, axis, keepdims=True))


@implements("linalg.softmax")
def _softmax(frame: Frame, op: Operation, source: Value, output: Value) -> list[Value]:
    scores, axis = elements(source), attribute(op, "dimension").value.data
    frame.program.note_sum(scores.dtype, scores.shape[axis])
    return deliver([round_to(softmax(scores.astype(np.float64), axis), scores.dtype)], [output])


class _Tiling:
    """How a packed array lies over a plain one."""

    def __init__(self, op: Operation, plain: Array, packed: Array, dynamic: Sequence[Value]):
        tiled, sizes = integers(attribute(op, "inner_dims_pos")), mixed(op, "static_inner_tiles", dynamic)
        permutation = attribute(op, "outer_dims_perm")
        outer = ([] if permutation is None else integers(permutation)) or list(range(plain.ndim))
        owners = [*outer, *tiled]
        self.order = np.argsort(owners, kind="stable").tolist()
        """Transposes the packed array so that each tile's dimension follows the one that counts the tiles."""
        self.padded = [1] * plain.ndim
        for owner, size in zip(owners, packed.shape):
            self.padded[owner] *= size
        self.inside = [slice(size) for size in plain.shape]
        if list(packed.shape[plain.ndim :]) != sizes or any(
            size > whole or (size < whole and dimension not in tiled)
            for dimension, (size, whole) in enumerate(zip(plain.shape, self.padded))
        ):
            raise Error(f"{spelled(packed.shape)} is not {spelled(plain.shape)} in tiles of {spelled(sizes)}")


@implements("linalg.pack")
def _pack(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    (source,), (output,), padding, dynamic = groups(op, operands)
    plain, packed = elements(source), elements(output)
    tiling = _Tiling(op, plain, packed, dynamic)
    if not padding and tiling.padded != list(plain.shape):
        raise Error(f"the tiles do not divide {spelled(plain.shape)}, and there is no padding value")
    padded = np.full(tiling.padded, padding[0] if padding else 0, plain.dtype)
    window(padded, tiling.inside)[...] = plain
    tiles = padded.reshape(packed.transpose(tiling.order).shape)
    return deliver([tiles.transpose(np.argsort(tiling.order))], [output])


@implements("linalg.unpack")
def _unpack(frame: Frame, op: Operation, source: Value, output: Value, *dynamic: Value) -> list[Value]:
    tiling = _Tiling(op, elements(output), elements(source), dynamic)
    padded = elements(source).transpose(tiling.order).reshape(tiling.padded)
    return deliver([window(padded, tiling.inside)], [output])
