"""A few random programs on every run of the tests, and the means to find and shrink a failure."""

import pytest

from differential import compare
from differential.attention import attention
from differential.generate import generate
from differential.layers import layers
from differential.shrink import shrink
from differential.state import stateful
from tilewright.options import Options


@pytest.mark.parametrize(
    ("options", "seeds"),
    [
        (Options(), range(10)),
        (Options(threads=3), range(10, 20)),
        (Options(cpu="generic", threads=1), range(20, 26)),
        (Options(target="vmvx"), range(26, 32)),
    ],
    ids=["host", "threads", "generic", "vmvx"],
)
def test_random_programs_agree_with_the_reference(options, seeds):
    failure = compare.failure_of([generate(seed) for seed in seeds], compare.target(options))
    assert failure is None, failure.details


@pytest.mark.parametrize(("target", "seeds"), [("cpu", range(16)), ("vmvx", range(16, 22))])
def test_random_programs_with_state_agree_with_the_reference(target, seeds):
    failure = compare.failure_of(list(map(stateful, seeds)), compare.target(Options(target=target)))
    assert failure is None, failure.details


@pytest.mark.parametrize(
    ("options", "seeds"), [(Options(threads=3), range(8)), (Options(cpu="generic", threads=1), range(8, 11))]
)
def test_random_attention_agrees_with_the_reference(options, seeds):
    failure = compare.failure_of(list(map(attention, seeds)), compare.target(options))
    assert failure is None, failure.details


@pytest.mark.parametrize(
    ("options", "seeds"),
    [(Options(threads=3), range(12)), (Options(cpu="generic", threads=1), range(12, 18))],
)
def test_random_layers_agree_with_the_reference(options, seeds):
    failure = compare.failure_of(list(map(layers, seeds)), compare.target(options))
    assert failure is None, failure.details


def test_a_seed_always_gives_the_same_program():
    first, second = generate(5), generate(5)
    assert first.text == second.text
    assert [array.tobytes() for array in first.inputs] == [array.tobytes() for array in second.inputs]


def test_a_planted_fault_is_found_and_shrunk():
    def fails(function):
        failure = compare.failure_of(
            [function], lambda text: compare.REFERENCE(text.replace("arith.muli", "arith.addi"))
        )
        return failure is not None and failure.kind == "wrong result"

    found = next(
        f for f in map(generate, range(200)) if len(f.statements) > 12 and "arith.muli" in f.text and fails(f)
    )
    small = shrink(found, fails)
    assert fails(small)
    assert len(small.statements) < len(found.statements)
