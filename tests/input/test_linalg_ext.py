"""The ops of `iree_linalg_ext` and `complex`, and integers of odd widths, against NumPy."""

import numpy as np
import pytest
from lowering import assert_close, both, floats
from syntax_tour import PROGRAMS

import tilewright
from tilewright import Error


def program(name):
    return both(PROGRAMS[name].replace(f"@{name.partition('.')[2]}(", "@main("))


def test_a_sort_is_stable_and_leaves_its_inputs():
    values, keys = floats(3, 7), np.random.default_rng(0).integers(0, 3, (3, 7), np.int32)
    order = np.argsort(keys, kind="stable")
    expected = tuple(np.take_along_axis(array, order, 1) for array in (values, keys))
    assert_close(program("linalg_ext.sort")(values, keys), expected)


def test_gather_and_scatter_with_batches_of_indices():
    whole, slices, updates = floats(7, 8, 3), floats(2, 4, 8, 3), floats(5, 3)
    rows, places = np.int32([[6, 0, 0, 2], [1, 6, 5, 0]]), np.int64([[7, 1], [0, 6], [3, 3], [2, 0], [1, 2]])
    expected = whole.copy()
    expected[places[:, 1], places[:, 0]] = updates - whole[places[:, 1], places[:, 0]]
    np.add.at(expected, rows, slices)
    main = program("linalg_ext.gather_and_scatter")
    assert_close(main(whole, rows, places, slices, updates), (whole[rows], expected))
    with pytest.raises(Error, match="out of bounds"):
        main(whole, rows + 1, places, slices, updates)


def test_the_stages_of_an_fft_make_a_transform():
    type = "tensor<2x8xf32>"
    stages = "".join(
        f"""%s{n} = arith.constant {n + 1} : index
        %re{n + 1}, %im{n + 1} = iree_linalg_ext.fft ins(%s{n} : index) outs(%re{n}, %im{n} : {type}, {type}) : {type}, {type}
        """
        for n in range(3)
    )
    main = both(
        f"func.func @main(%re0: {type}, %im0: {type}) -> ({type}, {type}) {{ {stages} return %re3, %im3 : {type}, {type} }}"
    )
    real, imaginary, reversed_bits = floats(2, 8), floats(8, 2).T, [0, 4, 2, 6, 1, 5, 3, 7]
    expected = np.fft.fft(real + 1j * imaginary)
    assert_close(main(real[:, reversed_bits], imaginary[:, reversed_bits]), (expected.real, expected.imag))


def test_attention_follows_its_indexing_maps():
    query, key, value, mask = floats(2, 4, 8), floats(3, 2, 2, 8), floats(3, 2, 2, 5), floats(4, 3, 2)
    powers = np.exp(np.tanh(np.einsum("bmd,nbpd->bmnp", query, key) / 4) + mask)
    expected = np.einsum("bmnp,nbpe->mbe", powers / powers.sum((2, 3), keepdims=True), value)
    assert_close(program("linalg_ext.attention")(query, key, value, mask, floats(4, 2, 5)), expected)


def test_a_product_of_complex_matrices():
    real, imaginary = floats(2, 2), floats(2, 2).T + 1
    expected = (real + 1j * imaginary) @ np.array([[1 - 2j, 0.5], [1j, 3 + 4j]]) + (1 - 1j)
    assert_close(program("linalg_ext.complex_product")(real, imaginary), (expected.real, expected.imag))


def mapped(formula, element, result):
    """A function of two vectors, from a formula of %a and %b that defines %r."""
    type, out = f"tensor<8x{element}>", f"tensor<8x{result}>"
    return both(f"""func.func @main(%x: {type}, %y: {type}) -> {out} {{
      %e = tensor.empty() : {out}
      %m = linalg.map ins(%x, %y : {type}, {type}) outs(%e : {out}) (%a: {element}, %b: {element}) {{
        {formula}
        linalg.yield %r : {result}
      }}
      return %m : {out}
    }}""")


@pytest.mark.parametrize(
    "name",
    [
        "neg",
        "conj",
        "exp",
        "expm1",
        "log",
        "log1p",
        "sqrt",
        "rsqrt",
        "sign",
        "sin",
        "cos",
        "tan",
        "tanh",
        "sub",
        "div",
        "pow",
    ],
)
def test_a_complex_function(name):
    """The reference, which `both` compares with, calls NumPy's function."""
    operands = "%z, %w" if name in ("sub", "div", "pow") else "%z"
    formula = f"""%z = complex.create %a, %b : complex<f32>
        %w = complex.create %b, %b : complex<f32>
        %f = complex.{name} {operands} : complex<f32>
        %size = complex.abs %f : complex<f32>
        %angle = complex.angle %f : complex<f32>
        %r = arith.addf %size, %angle : f32"""
    assert np.isfinite(mapped(formula, "f32", "f32")(floats(8), floats(9)[1:])).all()


@pytest.mark.parametrize("bits", [3, 12, 48])
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("arith.muli %p, %q", lambda p, q, bits: p * q),
        ("arith.floordivsi %p, %q", lambda p, q, bits: p // q),
        ("arith.maxui %p, %q", lambda p, q, bits: max(p % 2**bits, q % 2**bits)),
        ("math.ctlz %p", lambda p, q, bits: bits - (p % 2**bits).bit_length()),
    ],
)
def test_an_integer_of_an_odd_width_wraps_at_that_width(bits, op, function):
    def wrapped(number):
        return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    formula = f"""%p = arith.trunci %a : i64 to i{bits}
        %q = arith.trunci %b : i64 to i{bits}
        %f = {op} : i{bits}
        %r = arith.extsi %f : i{bits} to i64"""
    x, y = np.random.default_rng(bits).integers(-(2**62), 2**62, (2, 8))
    expected = [wrapped(function(wrapped(p), wrapped(q), bits)) for p, q in zip(x.tolist(), (y | 1).tolist())]
    assert mapped(formula, "i64", "i64")(x, y | 1).tolist() == expected


def compiled(name, target):
    return tilewright.compile(PROGRAMS[f"linalg_ext.{name}"], target)[name]


on_both = pytest.mark.parametrize("target", ["reference", "cpu"])


@on_both
def test_a_masked_row_is_neither_moved_nor_checked(target):
    whole, slices = floats(7, 3), floats(4, 3)
    rows, keep = np.int32([6, 99, 6, -5]), np.array([True, False, True, False])
    expected = whole.copy()
    np.add.at(expected, rows[keep], slices[keep])
    gathered = np.where(keep[:, None], whole[6], slices)
    assert_close(compiled("masked", target)(whole, rows, keep, slices), (gathered, expected))


@on_both
def test_arg_compare_and_topk_v2(target):
    x = np.random.default_rng(0).integers(0, 9, (2, 100)).astype("f")
    names = np.arange(200, dtype=np.int32).reshape(2, 100) * 3
    last, order = 99 - x[:, ::-1].argmax(1), np.argsort(-x, kind="stable")[:, :2]
    expected = x.max(1), x.argmax(1) + 7, names[[0, 1], last], np.take_along_axis(x, order, 1), order
    assert_close(compiled("choices", target)(x, names, 7), expected)


@on_both
def test_steps_of_online_attention_make_an_attention(target):
    query, key, value, mask = floats(2, 3), floats(9, 3), floats(9, 5), floats(2, 9)
    step, state = (
        compiled("online", target),
        (np.zeros((5, 2), "f"), np.full(2, -1e30, "f"), np.zeros(2, "f")),
    )
    for keys in (slice(0, 4), slice(4, 9)):
        state = step(query, key[keys], value[keys], mask[:, keys], *state)
    scores = query @ key.T / 2 + mask
    expected = np.exp(scores) / np.exp(scores).sum(1, keepdims=True) @ value
    assert_close(((state[0] / state[2]).T, state[1]), (expected, scores.max(1) / np.log(2)))
