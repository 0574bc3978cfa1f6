"""The compiler's work grows in step with the program. It is counted in calls, which no load can disturb."""

import numpy as np
import pytest
from programs import WORKLOADS

import tilewright


@pytest.fixture
def families(monkeypatch):
    monkeypatch.syspath_prepend(WORKLOADS.parent)
    import graph_families

    return graph_families


def test_a_chain_of_diamonds_is_not_walked_once_for_each_path(families):
    x, y = np.full((2, 37, 100), 0.5, np.float32)
    expected = x
    for _ in range(30):
        expected = (expected + y) - expected * y
    np.testing.assert_allclose(tilewright.compile(families.shared_values(30)).main(x, y), expected, rtol=1e-6)


def test_deep_calls_are_inlined_once(families):
    small, large = (families.calls_by_pass(families.calls(count), "input")["inline"] for count in (10, 40))
    assert large < 5 * small


def test_many_pieces_of_unknown_size_concatenate(families):
    """So many that their offsets are no longer followed back to the sizes."""
    pieces = [np.full((n % 3, 100), n, np.float32) for n in range(40)]
    main = tilewright.compile(families.concatenation(len(pieces))).main
    np.testing.assert_array_equal(main(*pieces), np.concatenate(pieces))
