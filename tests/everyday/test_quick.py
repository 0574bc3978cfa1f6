"""A few random programs through each door, and checks that the judge can tell right from wrong."""

from dataclasses import replace

import numpy as np
import pytest

from everyday import intervals
from everyday.doors import DOORS
from everyday.generate import generate
from everyday.judge import check, is_right

PACKAGES = {"onnx": "onnxruntime", "torch": "torch"}


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("door", DOORS)
def test_random_programs_agree_with_their_framework(door, is_dynamic):
    pytest.importorskip(PACKAGES[door])
    first = 10 * (door == "torch") + 5 * is_dynamic
    verdict = check([generate(seed, is_dynamic) for seed in range(first, first + 5)], door)
    assert not verdict.faults, "\n".join(verdict.faults.values())
    assert verdict.elements["free"] < verdict.elements.total() / 4


def test_a_wrong_op_is_found(monkeypatch):
    pytest.importorskip("onnxruntime")
    from tilewright.importers.onnx.nodes import RULES

    monkeypatch.setitem(RULES, "Floor", RULES["Ceil"])
    program = generate(0, False)
    last = program.steps[-1]._replace(op="floor", operands=[program.inputs[0].name], attributes={})
    assert check([replace(program, steps=[last], results=[last.result])], "onnx", cache=False).faults


def test_an_element_is_judged_by_its_own_terms():
    rows = np.float32([[1.7e9, 0.1, 0.2], [0.3, 0.1, 0.2], [3, 1, 2], [0, 0, 0], [np.nan, 1, 2]])
    allowed, sums = intervals.total(intervals.exactly(rows), (1,)), rows.sum(1, keepdims=True)

    def verdicts(ours):
        return is_right(ours, sums, allowed).ravel().tolist()

    assert verdicts(sums + 128) == [True, False, False, False, True]
    assert verdicts(np.nextafter(sums, np.inf)) == [True, True, False, False, True]
    assert verdicts(np.nan_to_num(sums)) == [True, True, True, True, False]
