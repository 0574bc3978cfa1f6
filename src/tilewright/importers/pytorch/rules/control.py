"""Branches and loops, numbers read from tensors, and checks."""

from collections.abc import Sequence
from typing import Any

from tilewright.importers.pytorch.rules.table import Call, rule
from tilewright.importers.pytorch.symbols import as_scalar
from tilewright.importers.tensors import control, shapes
from tilewright.importers.tensors.core import Operand, Tensor, as_tensor, cast, empty
from tilewright.importers.tensors.sizes import Size
from tilewright.importers.tensors.types import BOOL

rule("_local_scalar_dense")(lambda _, x: x)
rule("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size")(lambda *_: None)
rule("_assert_scalar")(lambda _, condition, message: control.require(as_scalar(condition), message))
rule("_assert_async")(lambda _, x, message="an assertion failed": control.require(cast(x, BOOL), message))


@rule("higher_order::cond")
def _branch(
    call: Call, condition: Operand, then: Any, otherwise: Any, operands: Sequence[Any]
) -> list[Tensor]:
    inline = call.importer.inline
    return control.branch(
        cast(as_scalar(condition), BOOL), lambda: inline(then, operands), lambda: inline(otherwise, operands)
    )


@rule("higher_order::while_loop")
def _loop(
    call: Call, condition: Any, body: Any, initial: Sequence[Operand], others: Sequence[Any]
) -> list[Tensor]:
    return control.repeat_while(
        lambda carried: call.importer.inline(condition, [*carried, *others])[0],
        [as_tensor(as_scalar(value)) for value in initial],
        lambda carried: call.importer.inline(body, [*carried, *others]),
    )


@rule("higher_order::scan")
def _scan(
    call: Call, body: Any, initial: Sequence[Tensor], rows: Sequence[Tensor], others: Sequence[Any]
) -> list[Tensor]:
    """The body gives the next carried values, and then a row of each other result."""
    count = len(initial)

    def step(number: Size, carried: list[Tensor]) -> list[Tensor]:
        results = call.importer.inline(
            body, [*carried[:count], *(shapes.select(x, 0, number) for x in rows), *others]
        )
        return results[:count] + [
            shapes.insert(whole, shapes.unsqueeze(row, 0), [number, *[0] * row.rank])
            for whole, row in zip(carried[count:], results[count:])
        ]

    stacked = [empty(call.shape_of(n), call.dtype_of(n)) for n in range(count, len(call.examples))]
    return control.repeat(rows[0].shape[0], [*initial, *stacked], step)


rule("higher_order::map_impl")(lambda call, body, rows, others: _scan(call, body, [], rows, others))
