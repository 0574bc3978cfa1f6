"""What `linalg.generic` and the named ops have in common: loops, indexing maps and a scalar body."""

from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap
from xdsl.ir.affine import AffineBinaryOpKind as Kind
from xdsl.irdl import IRDLOperation, region_def, var_result_def
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.linalg.syntax import tensor_types


def element_of(value: SSAValue) -> Attribute:
    return value.type.element_type if isinstance(value.type, TensorType | MemRefType) else value.type


def shape_of(value: SSAValue) -> list[int | None]:
    shape = value.type.get_shape() if isinstance(value.type, TensorType | MemRefType) else ()
    return [None if size == DYNAMIC_INDEX else size for size in shape]


def compatible(left: Sequence[int | None], right: Sequence[int | None]) -> bool:
    """Whether two shapes can be equal at run time."""
    return len(left) == len(right) and all(a is None or b is None or a == b for a, b in zip(left, right))


def loop_map(loops: int, positions: Sequence[int]) -> AffineMap:
    return AffineMap(loops, 0, tuple(map(AffineDimExpr, positions)))


class OpWithLoops(IRDLOperation):
    """An op whose regions may hold `linalg.index`, and end in `linalg.yield`."""

    @property
    def reductions(self) -> list[bool]:
        raise NotImplementedError


class StructuredOp(OpWithLoops):
    """The operands are the inputs and then the outputs. The body takes one element of each."""

    res = var_result_def(TensorType)
    body = region_def("single_block")

    @property
    def input_count(self) -> int:
        return len(self.operands) - 1

    @property
    def maps(self) -> list[AffineMap]:
        """Returns the indexing map of each operand."""
        raise NotImplementedError

    @property
    def reductions(self) -> list[bool]:
        """For each loop, whether it is a reduction. Unless an op says, those are that index no output."""
        output = self.maps[-1]
        kept = output.used_dims()
        return [loop not in kept for loop in range(output.num_dims)]

    def verify_(self) -> None:
        outputs = self.operands[self.input_count :]
        if not self.operands:
            raise VerifyException("expected at least one operand")
        if not all(isinstance(output.type, TensorType | MemRefType) for output in outputs):
            raise VerifyException("every operand in outs must be a ranked tensor or memref")
        if list(self.result_types) != tensor_types(outputs):
            raise VerifyException(
                f"the results ({_listed(self.result_types)}) must have the types of the tensors in outs "
                f"({_listed(tensor_types(outputs))})"
            )
        maps = self.maps
        self._verify_maps(maps, len(self.reductions))
        self._verify_sizes(maps)
        self._verify_body(outputs)

    def _verify_maps(self, maps: Sequence[AffineMap], loops: int) -> None:
        if len(maps) != len(self.operands):
            raise VerifyException(f"there are {len(maps)} indexing maps for {len(self.operands)} operands")
        for position, (operand, map) in enumerate(zip(self.operands, maps)):
            if map.num_symbols or map.num_dims != loops:
                raise VerifyException(f"indexing map #{position} must have {loops} dimensions and no symbols")
            if len(map.results) != len(shape_of(operand)):
                raise VerifyException(
                    f"operand #{position} ({operand.type}) must have rank {len(map.results)}, "
                    f"as it is indexed by {map}"
                )
            if not all(_is_affine(result) for result in map.results):
                raise VerifyException(f"indexing map #{position} is not affine: {map}")
        plain = {
            result.position for map in maps for result in map.results if isinstance(result, AffineDimExpr)
        }
        for loop in set(range(loops)) - plain:
            raise VerifyException(
                f"no operand gives the size of loop d{loop}: it must index a dimension alone"
            )

    def _verify_sizes(self, maps: Sequence[AffineMap]) -> None:
        dimensions = [
            (index, size, f"dimension {dimension} of operand #{position} ({{}})", operand.type)
            for position, (operand, map) in enumerate(zip(self.operands, maps))
            for dimension, (index, size) in enumerate(zip(map.results, shape_of(operand)))
            if size is not None
        ]
        extents: dict[int, tuple[int, str, Attribute]] = {}
        for index, size, place, type in dimensions:
            if isinstance(index, AffineDimExpr):
                extent, origin, origin_type = extents.setdefault(index.position, (size, place, type))
                if extent != size:
                    raise VerifyException(
                        f"mismatched shapes: {place.format(type)} is {size}, "
                        f"but {origin.format(origin_type)} is {extent}"
                    )
        # The first and last iterations are certain to run; the input stage checks the others.
        last = [extents[loop][0] - 1 if loop in extents else -1 for loop in range(maps[0].num_dims)]
        if -1 in last:
            return
        for index, size, place, type in dimensions:
            for point in () if isinstance(index, AffineDimExpr) else ([0] * len(last), last):
                if not 0 <= (reached := index.eval(point, [])) < size:
                    raise VerifyException(
                        f"mismatched shapes: {place.format(type)} is {size}, but {index} reaches {reached}"
                    )

    def _verify_body(self, outputs: Sequence[SSAValue]) -> None:
        block = self.body.block
        elements = [element_of(operand) for operand in self.operands]
        if list(block.arg_types) != elements:
            raise VerifyException(
                f"the body must take ({_listed(elements)}), not ({_listed(block.arg_types)})"
            )
        if block.last_op is None or block.last_op.name != "linalg.yield":
            raise VerifyException("the body must end in linalg.yield")
        if list(block.last_op.operand_types) != (expected := elements[self.input_count :]):
            raise VerifyException(
                f"the body must yield ({_listed(expected)}), not ({_listed(block.last_op.operand_types)})"
            )


def _listed(types: Sequence[Attribute]) -> str:
    return ", ".join(map(str, types))


def _is_affine(index: AffineExpr) -> bool:
    if not isinstance(index, AffineBinaryOpExpr):
        return True
    if index.kind == Kind.Mul and index.lhs.used_dims() and index.rhs.used_dims():
        return False
    divides = index.kind not in (Kind.Add, Kind.Mul)
    if divides and not (isinstance(index.rhs, AffineConstantExpr) and index.rhs.value > 0):
        return False
    return _is_affine(index.lhs) and _is_affine(index.rhs)
