"""Makes a Python builtin function of a compiled one."""

import ctypes
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NoReturn, cast

import numpy as np

from tilewright.elements import DTYPES
from tilewright.runtime.arguments import integer_range
from tilewright.runtime.cpu import support
from tilewright.runtime.native.from_python import ALIGNED, ANY_SIZE, C_CONTIGUOUS, WRITEABLE, Plan, Slot
from tilewright.runtime.signature import Signature, ValueType

_METH_FASTCALL_KEYWORDS = 0x82
_NUMPY_FUNCTIONS = {"new_from_descr": 94, "equivalent_types": 182, "set_base_object": 282}
"""Places in NumPy's table of C functions, which are part of its stable ABI."""

_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Compiled(tuple[Any, ...]):
    """What a builtin function is bound to. Python pickles the function as an attribute of this.

    The collector empties objects in a garbage cycle in any order, but never a tuple or a NumPy array. So
    all memory that CPython or native code points at is an array in here.
    """

    __slots__ = ()

    def __reduce__(self) -> Any:
        return self[-1].__reduce__()


@cache
def _addresses() -> dict[str, int]:
    table = _capsule_pointer(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    return {
        "array_type": id(np.ndarray),
        "float_type": id(float),
        **{name: table[place] for name, place in _NUMPY_FUNCTIONS.items()},
    }


def _number_fields(type: ValueType) -> dict[str, int]:
    fields = {"number_type": 0, "is_single": int(type.element == "f32"), "least": 0, "most": 0}
    if type.shape or type.kind == "memref":
        return fields
    if type.element in ("f32", "f64"):
        return {**fields, "number_type": id(float)}
    if DTYPES[type.element].kind in "iu":
        allowed = integer_range(type.element)
        return {**fields, "number_type": id(int), "least": allowed[0], "most": min(allowed[-1], sys.maxsize)}
    return fields


def _slots(types: Sequence[ValueType]) -> np.ndarray[Any, Any]:
    words: list[int] = []
    for type in types:
        flags = C_CONTIGUOUS | ALIGNED | (WRITEABLE if type.kind == "memref" else 0)
        words += Slot.pack(
            dtype=id(DTYPES[type.element]), required_flags=flags, rank=len(type.shape), **_number_fields(type)
        )
        words += [ANY_SIZE if size is None else size for size in type.shape]
    return np.array(words, np.int64)


def builtin_function(
    signature: Signature,
    fields: Mapping[str, int],
    explain: Callable[..., NoReturn],
    owner: object,
    module: object,
    convert: Callable[..., object] | None,
) -> Callable[..., Any]:
    """`fields` are those of the `Plan` that the signature does not give; `owner` keeps their memory alive."""
    support.allow_openmp_processors()
    arguments, results = _slots(signature.arguments), _slots(signature.results)
    plan = Plan.pack(
        argument_count=len(signature.arguments),
        argument_words=sum(1 + len(type.shape) for type in signature.arguments),
        argument_slots=arguments.ctypes.data,
        result_count=len(signature.results),
        result_words=sum(1 + len(type.shape) for type in signature.results),
        result_slots=results.ctypes.data,
        **_addresses(),
        **fields,
    )
    name, doc = (np.frombuffer(f"{text}\0".encode(), np.uint8) for text in (signature.name, signature))
    code = support.addresses()["tw_from_python"]
    method = np.array(
        [name.ctypes.data, code, _METH_FASTCALL_KEYWORDS, doc.ctypes.data], np.int64
    )  # PyMethodDef
    memory = arguments, results, method, name, doc
    bound = Compiled((np.array(plan, np.int64), convert, explain, *memory, owner, module))
    return cast(Callable[..., Any], _new_function(method.ctypes.data, bound, None))
