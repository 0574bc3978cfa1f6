"""Branches and loops, numbers read from tensors, and checks."""

import re
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from torch.fx.node import map_arg

from tilewright.importers.pytorch.rules.table import Call, rule
from tilewright.importers.pytorch.symbols import as_scalar
from tilewright.tensors import control, shapes
from tilewright.tensors.core import Operand, Tensor, as_tensor, cast, empty
from tilewright.tensors.scope import Unsupported
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import BOOL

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


@rule("higher_order::auto_functionalized_v2")
def _with_writes(call: Call, op: Any) -> list[Tensor]:
    """A branch or a loop that writes some operands. Their new values follow its own results."""
    if op.__name__ not in ("cond", "while_loop"):
        raise Unsupported("there is no lowering for this op")
    given = map_arg(call.node.kwargs, call.importer.values.__getitem__)
    # An operand is either `name=value`, or `_name_base_index=place` in the list of those that are written.
    names = [name for name in given if re.fullmatch(r"_?[a-z_]+\d+(_base_index)?", name)]
    names.sort(key=lambda name: ("carried" not in name, int(re.sub(r"\D", "", name))))
    if any(re.fullmatch(r"_\w+\d_(size|slice_dim)", name) for name in given):
        raise Unsupported("it writes to a view of a tensor")
    carried = [name for name in names if "carried" in name]
    if any(name.startswith("_") for name in carried):
        raise Unsupported("it writes to a tensor that it carries")
    bases, names = list(given["_all_bases"]), names[len(carried) :]

    def run(graph: Any, values: list[Tensor]) -> list[Tensor]:
        """Takes the carried values and then the written ones, and gives the results and the written ones."""
        written = values[len(carried) :]
        operands = [written[given[name]] if name.startswith("_") else given[name] for name in names]
        results, new = call.importer.inline_with_writes(graph, [*values[: len(carried)], *operands])
        for position, value in new.items():
            written[given[names[position - len(carried)]]] = value
        return [*results, *written]

    if op.__name__ == "cond":
        branches = (partial(run, given[name], bases) for name in ("true_fn", "false_fn"))
        return control.branch(cast(as_scalar(given["pred"]), BOOL), *branches)

    def tested(values: list[Tensor]) -> list[Tensor]:
        """The condition may write too, so its result is carried in front of the values."""
        goes_on, *written = run(given["cond_fn"], values)
        return [goes_on, *values[: len(carried)], *written]

    start = tested([*(as_tensor(as_scalar(given[name])) for name in carried), *bases])
    return control.repeat_while(itemgetter(0), start, lambda now: tested(run(given["body_fn"], now[1:])))[1:]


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
