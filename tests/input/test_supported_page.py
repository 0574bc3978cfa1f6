import subprocess
import sys

import pytest
from supported_page import PAGE, render

from tilewright.frontend import stage


def test_the_page_of_supported_ops_is_current():
    assert PAGE.read_text() == render(), "run: python tests/supported_page.py"


@pytest.mark.parametrize(
    "step", [each for each in stage.passes() if isinstance(each, stage.OnDemand)], ids=lambda step: step.name
)
def test_a_pass_is_run_for_every_op_that_it_has_a_rule_for(step):
    kind = step.load()
    assert kind.name == step.name
    assert [name for name in getattr(kind, "rules", ()) if not name.startswith(step.prefixes)] == []


def test_a_plain_program_imports_no_lowering_that_it_does_not_need():
    program = "func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {%y = arith.addf %x, %x : tensor<4xf32> return %y : tensor<4xf32>}"
    script = f"import sys, tilewright; tilewright.compile({program!r}, cache=False); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "tilewright.frontend.lower.elementwise" in loaded
    unneeded = [
        "frontend.lower.sort",
        "reference.vectors",
        "codegen.attention.task",
        "codegen.legalize.math.power",
    ]
    assert [name for name in unneeded if f"tilewright.{name}" in loaded] == []
