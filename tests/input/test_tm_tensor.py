"""torch-mlir's scan, scatter, sort, topk and attention, against NumPy."""

import numpy as np
import pytest
from lowering import after, assert_close, both, floats

from tilewright import Error
from tilewright.frontend.parse import parse
from tilewright.ir.forms.printer import to_text

F, L, F1, F3 = "tensor<?x?xf32>", "tensor<?x?xi64>", "tensor<?xf32>", "tensor<?x?x?xf32>"


def program(op: str, inputs: list[str], outputs: list[str], body: str = "") -> str:
    def group(keyword: str, types: list[str]) -> str:
        values = ", ".join(f"%{keyword}{i}" for i in range(len(types)))
        return f"{keyword}({values} : {', '.join(types)})" if types else ""

    arguments = [
        f"%{name}{i}: {type}"
        for name, types in (("ins", inputs), ("outs", outputs))
        for i, type in enumerate(types)
    ]
    results, types = ", ".join(f"%r{i}" for i in range(len(outputs))), ", ".join(outputs)
    source = f"""func.func @main({", ".join(arguments)}) -> ({types}) {{
      {results} = tm_tensor.{op} {group("ins", inputs)} {group("outs", outputs)} {body} -> {types}
      return {results} : {types}
    }}"""
    text = to_text(parse(source))
    assert to_text(parse(to_text(parse(text), generic=True))) == text
    return text


def region(formula: str, type: str = "f32", more: str = "") -> str:
    return f"{{\n^bb0(%a: f32, %b: f32{more}):\n%v = {formula} : f32\ntm_tensor.yield %v : {type}\n}}"


def test_a_scan_runs_in_order():
    x, start = floats(5, 3), floats(3)
    scan = "scan dimension(0) inclusive({})"
    inclusive, exclusive = (
        both(program(scan.format(flag), [F], [F, F1], region("arith.subf %a, %b")))
        for flag in ("true", "false")
    )
    totals = np.subtract.accumulate(x)
    assert_close(inclusive(x, x, start), (totals, totals[-1]))
    totals = np.subtract.accumulate([start, *x[:-1]])
    assert_close(exclusive(x, x, start), (totals, totals[-1]))


def test_a_scatter_applies_repeated_indices_and_checks_them():
    op = "scatter {dimension_map = array<i64: 0>} unique_indices(false)"
    source = program(op, ["tensor<?x1x?xf32>", "tensor<?x1xi64>"], [F], region("arith.addf %a, %b"))
    expected, updates = floats(3, 4), floats(3, 1, 4)
    np.add.at(expected, [2, 0, 2], updates[:, 0])
    assert_close(both(source)(updates, np.int64([[2], [0], [2]]), floats(3, 4)), expected)
    for wrong in (3, -1):
        with pytest.raises(
            Error, match=r"tm_tensor\.scatter: the slice is out of bounds for dimension 0 of argument"
        ):
            after(source)(updates, np.int64([[2], [wrong], [2]]), floats(3, 4))


@pytest.mark.parametrize("predicate", ["oge", "ogt"])
def test_a_sort_is_stable(predicate):
    main = both(
        program(
            "sort dimension(0)",
            [],
            [F, L],
            region(f"arith.cmpf {predicate}, %a, %b", "i1", ", %i: i64, %j: i64"),
        )
    )
    for length in (0, 1, 2, 5, 8, 11):
        keys = floats(length, 2).round()
        order = np.argsort(-keys, 0, kind="stable")
        assert_close(main(keys, np.indices(keys.shape)[0]), (np.take_along_axis(keys, order, 0), order))


def test_topk_finds_values_and_positions():
    main = both(
        program(
            "topk dimension(1)",
            ["tensor<2x7xf32>"],
            ["tensor<2x3xf32>", "tensor<2x3xi32>"],
            region("arith.cmpf olt, %a, %b", "i1"),
        )
    )
    x = floats(2, 7)
    actual = main(x, np.full((2, 3), np.inf, np.float32), np.zeros((2, 3), np.int32))
    assert_close(actual, (np.sort(x)[:, :3], np.argsort(x)[:, :3]))


@pytest.mark.parametrize("mask_type", [None, "f32", "i1"])
def test_attention(mask_type):
    query, key, value, visible = floats(2, 3, 4), floats(2, 5, 4), floats(2, 5, 6), floats(2, 3, 5) > -0.5
    visible[0, 1] = False
    masks = {None: [], "i1": [visible], "f32": [np.where(visible, 0, -np.inf).astype(np.float32)]}[mask_type]
    main = both(program("attention", [F3] * 3 + [f"tensor<?x?x?x{mask_type}>"] * len(masks), [F3]))
    weights = np.exp(query @ key.swapaxes(1, 2) / 2) * (visible if masks else 1)
    expected = weights / np.maximum(weights.sum(2, keepdims=True), 1e-30) @ value
    assert_close(main(query, key, value, *masks, floats(2, 3, 6)), expected)


def test_mismatched_shapes_are_refused():
    with pytest.raises(Error, match="mismatched shapes"):
        program("attention", ["tensor<3x4xf32>", "tensor<5x3xf32>", "tensor<5x6xf32>"], ["tensor<3x6xf32>"])
