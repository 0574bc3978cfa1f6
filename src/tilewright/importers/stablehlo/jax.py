"""What `jax.jit(f).lower(...)` and `jax.export.export(...)(...)` return."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from tilewright.errors import Error
from tilewright.importers.stablehlo.syntax import TensorType


@dataclass(frozen=True)
class Interface:
    """The function's flattened arguments. JAX leaves those that are not used out of the text."""

    names: Sequence[str]
    types: Sequence[TensorType]
    kept: Collection[int]
    platform: int | None = None
    """The number that a module for several platforms takes first, to choose the CPU."""


def unpack(model: Any) -> tuple[str, Interface]:
    if hasattr(model, "mlir_module"):
        platforms = list(model.platforms)
        platform = None if len(platforms) == 1 else platforms.index("cpu") if "cpu" in platforms else 0
        types = [*map(_type, model.in_avals)]
        return model.mlir_module(), Interface([], types, model.module_kept_var_idx, platform)
    if not hasattr(model, "_lowering"):
        raise Error(f"{type(model).__name__} is neither lowered nor exported by JAX")
    facts = model._lowering.compile_args  # nothing public says which arguments were kept
    arguments = facts["all_args_info"]
    names, types = arguments.debug_info.arg_names or [], [*map(_type, arguments.in_avals)]
    return model.as_text(debug_info=True), Interface(names, types, facts["kept_var_idx"])


def _type(value: Any) -> TensorType:
    jax = import_module("jax")

    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(value.shape, value.dtype))
    dtype = np.dtype(bool if value.dtype == jax.dtypes.float0 else value.dtype)
    return TensorType(tuple(size if isinstance(size, int) else None for size in value.shape), dtype)
