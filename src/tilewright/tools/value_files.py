"""Arrays in files: `.npy` files, which may hold several in a row, and raw bytes.

`@file` starts at the beginning, `+file` goes on from the last use, and `*file` reads every array.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import BinaryIO

import ml_dtypes
import numpy as np

from tilewright.elements import DTYPES, INTEGERS, Array
from tilewright.errors import Error


class Reader:
    def __init__(self) -> None:
        self._positions: dict[str, int] = {}

    @contextmanager
    def _opened(self, text: str) -> Iterator[BinaryIO]:
        path = text[1:]
        try:
            with open(path, "rb") as file:
                file.seek(self._positions.get(path, 0) if text[0] == "+" else 0)
                yield file
                self._positions[path] = file.tell()
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror or error}") from None
        except ValueError as error:
            raise Error(f"cannot read {path}: {error}") from None

    def arrays(self, text: str) -> list[Array]:
        with self._opened(text) as file:
            arrays = [_read_array(file)]
            while text[0] == "*" and file.tell() < os.fstat(file.fileno()).st_size:
                arrays.append(_read_array(file))
            return arrays

    def raw(self, text: str, count: int, element: str) -> Array:
        """Elements narrower than a byte take one each, unless just their packed size is left to read.

        They are packed from the low bits up, as `iree-run-module` has them.
        """
        dtype = DTYPES[element]
        bits = (
            1
            if element == "i1"
            else (ml_dtypes.iinfo if element in INTEGERS else ml_dtypes.finfo)(dtype).bits
        )
        size = count * dtype.itemsize
        packed_size = -(-count * bits // 8) if bits < 8 else size
        with self._opened(text) as file:
            if text.endswith(".npy"):
                raise Error(f"a .npy file states its own type: write just {text}")
            left = os.fstat(file.fileno()).st_size - file.tell()
            if left >= size:
                return np.fromfile(file, np.uint8, size).view(dtype)
            if left != packed_size:
                packed = f", or {packed_size} if they are packed," if packed_size < size else ","
                raise Error(f"{size} bytes are needed{packed} but {text[1:]} has {left}")
            stream = np.unpackbits(np.fromfile(file, np.uint8), count=count * bits, bitorder="little")
            return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little").ravel().view(dtype)


def _read_array(file: BinaryIO) -> Array:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError, MemoryError) as error:
        raise ValueError(f"it holds no .npy array here ({error})") from None


def write(text: str, array: Array) -> None:
    """Starts a file (`@`) or adds to it (`+`)."""
    path = text[1:]
    try:
        with open(path, "wb" if text[0] == "@" else "ab") as file:
            if not path.endswith(".npy"):
                file.write(array.tobytes())
            elif array.dtype.isbuiltin == 2:  # One of ml_dtypes, for which the format has no name.
                np.save(file, array.view(f"V{array.itemsize}"))
            else:
                np.save(file, array)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None
