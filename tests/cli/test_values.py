"""The notation of `--input` and `--output`."""

import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright import Error
from tilewright.elements import DTYPES, FLOATS
from tilewright.runtime.signature import ValueType
from tilewright.tools import value_files, values


def parse(*texts: str, element: str = "f32"):
    return values.parse_values(texts, [ValueType(element, ())] * 3, "--input")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2x2xf32=1 2 3 4", np.float32([[1, 2], [3, 4]])),
        ("2x2xi32=[[1 2][3 4]]", np.int32([[1, 2], [3, 4]])),
        ("3xf64=[-INF, 1e3, 0x1p-1]", np.float64([-np.inf, 1000, 0.5])),
        ("2x3xi8=7", np.full((2, 3), 7, np.int8)),
        ("2xf16", np.zeros(2, np.float16)),
        ("2xf32=+1 +2", np.float32([1, 2])),
        ("2xi8=255 -128", np.int8([-1, -128])),
        ("3xi1=01 false 1", np.array([True, False, True])),
        ("0x4xindex=", np.zeros((0, 4), np.int64)),
        ("ui64=18446744073709551615", np.array(2**64 - 1, np.uint64)),
        ("-2.5", np.array(-2.5, np.float32)),
        ("inf", np.array(np.inf, np.float32)),
    ],
)
def test_values(text, expected):
    np.testing.assert_array_equal(parse(text)[0], expected, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2x2xf32=1 2 3", "has 4 elements, but 3 are given"),
        ("2xf33=1", "'f33' is not an element type"),
        ("?xf32=1", "not a shape and a type"),
        ("2xi8=1 256", "256 does not fit i8"),
        ("2xui8=-1", "-1 does not fit ui8"),
        ("2xi32=1.5", "'1.5' is not an integer"),
        ("99999999x99999999xf32=1", "too large"),
        ("x.npy", "a file such as @x.npy"),
        ("@missing.npy", "cannot read missing.npy"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(Error, match=message):
        parse(text)


@pytest.mark.parametrize("element", DTYPES)
def test_what_is_printed_or_written_reads_back(element, tmp_path):
    dtype = DTYPES[element]
    numbers = np.random.default_rng(0).uniform(0.1, 1.9 if element in FLOATS else 100, (2, 3, 4))
    array = numbers.astype(np.float32 if dtype.itemsize < 8 else np.float64).astype(dtype)
    for name in ("a.npy", "a.bin"):
        value_files.write(f"@{tmp_path / name}", array)
    for text in (
        values.spell(array, element, 100),
        f"@{tmp_path}/a.npy",
        f"2x3x4x{element}=@{tmp_path}/a.bin",
    ):
        (read,) = parse(text, element=element)
        assert (read.dtype, read.shape, read.tobytes()) == (dtype, array.shape, array.tobytes()), text


def test_a_file_may_hold_several_arrays(tmp_path):
    path = tmp_path / "all.npy"
    for sign, number in zip("@++", range(3)):
        value_files.write(f"{sign}{path}", np.float32([number]))
    assert [array.item() for array in parse(f"*{path}")] == [0, 1, 2]
    assert [array.item() for array in parse(f"@{path}", f"+{path}", f"@{path}")] == [0, 1, 0]


def test_a_pickle_is_refused(tmp_path):
    np.save(tmp_path / "object.npy", np.array([{}]))
    with pytest.raises(Error, match=r"no \.npy array"):
        parse(f"@{tmp_path}/object.npy")


_PIECES = [
    *DTYPES,
    *'x=,[]"&.-+ 0123\0\n\u0663',
    "2x",
    "0x",
    "1x" * 33,
    "9" * 30,
    "1e999",
    "nan",
    "true",
    "0x1p99999",
    "(null)",
]


@settings(max_examples=600, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(_PIECES), max_size=7).map("".join), st.sampled_from(list(DTYPES)))
def test_any_text_gives_an_array_or_an_error(text, element):
    with suppress(Error):
        assert isinstance(parse(text, element=element)[0], np.ndarray)


@pytest.mark.filterwarnings("ignore")
def test_any_damage_to_a_file_gives_an_array_or_an_error(tmp_path):
    stream, random, path = io.BytesIO(), np.random.default_rng(0), tmp_path / "damaged.npy"
    np.save(stream, np.ones((2, 3), np.float32))
    for _ in range(600):
        damaged = bytearray(stream.getvalue())
        for position in random.integers(0, 70, 2):
            damaged[position] = random.choice(list(b"\0\xff(){}[]',:-9OV\n\\"))
        path.write_bytes(damaged[: random.choice([200, 200, 200, 130, 9])])
        with suppress(Error):
            assert isinstance(parse(f"@{path}")[0], np.ndarray)


@pytest.mark.parametrize(
    "type, data, expected",
    [
        ("5xi4", "21f305", [1, 2, 3, -1, 5]),
        ("5xi4", "0102030f05", [1, 2, 3, -1, 5]),
        ("4xi2", "e4", [0, 1, -2, -1]),
        ("2xf4E2M1FN", "72", [1, 6]),
        ("3xi1", "05", [1, 0, 1]),
    ],
)
def test_a_raw_file_of_narrow_elements_is_packed_if_its_size_says_so(type, data, expected, tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes.fromhex(data))
    [array] = parse(f"{type}=@{tmp_path}/x.bin", element=type.partition("x")[2])
    assert array.astype(float).tolist() == expected
