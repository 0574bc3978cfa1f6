"""The clock is a stand-in here, so that what wins is known."""

import numpy as np
import pytest
from programs import Program, whole_numbers

import tilewright
from tilewright import cache
from tilewright.jobs import tune
from tilewright.machine import BIASES
from tilewright.runtime.cpu.executable import CpuExecutable

A, B = whole_numbers(96, 80), whole_numbers(80, 72)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path))
    monkeypatch.setattr(tune, "_MOST_ROUNDS", 4)
    program = Program()
    return program.text(program.matmul(program.argument(A), program.argument(B)))


def code(source, **options):
    module = tilewright.compile(source, threads=2, **options)
    np.testing.assert_array_equal(module.main(A, B), A @ B)
    return module._executable.code


def pretend(monkeypatch, plain, others_take):
    def profile(executable, name, arguments):
        return [("main_dispatch_0", 1, 1.0 if executable.code == plain else others_take)]

    monkeypatch.setattr(CpuExecutable, "profile", profile)


def test_a_winner_is_kept_for_other_programs_but_not_for_untuned_ones(source, monkeypatch):
    pretend(monkeypatch, plain := code(source), others_take=0.5)
    assert (winner := code(source, tune=1000)) != plain
    monkeypatch.delattr(CpuExecutable, "profile")
    assert (code(f"\n{source}", tune=True), code(f"\n{source}")) == (winner, plain)


@pytest.mark.parametrize(("others_take", "agrees"), [(0.99, True), (0.5, False)])
def test_a_schedule_must_be_clearly_faster_and_right(source, monkeypatch, others_take, agrees):
    monkeypatch.setattr(tune, "BIASES", BIASES[:6])
    pretend(monkeypatch, plain := code(source), others_take)
    invoke = CpuExecutable.invoke

    def off_by_one(executable, *arguments):
        return [each + (executable.code != plain) for each in invoke(executable, *arguments)]

    monkeypatch.setattr(CpuExecutable, "invoke", invoke if agrees else off_by_one)
    assert code(source, tune=1000) == plain


def test_a_program_that_refuses_made_up_inputs_still_compiles(source):
    with pytest.warns(UserWarning, match="not tuned: .*never"):
        tilewright.compile(
            source.replace("return", '%no = arith.constant false\ncf.assert %no, "never"\nreturn'), tune=True
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tune": "yes"}, "number of seconds"), ({"tune": True, "target": "vmvx"}, "only the cpu target")],
)
def test_what_cannot_be_tuned(source, options, message):
    with pytest.raises(tilewright.Error, match=message):
        tilewright.compile(source, **options)
