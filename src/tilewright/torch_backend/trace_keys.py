"""Spells out all that decides the trace of a graph, if all of it is known to mean the same tomorrow."""

import math
import operator
import sys
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate

from tilewright import cache

_LITERALS = (
    *(Node, bool, int, float, complex, str, type(None), type(...)),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
"""What an argument may be: `repr` says all there is to say of these."""
_PYTHON_MODULES = (
    *("torch", "torch.functional", "torch.nn.functional", "torch._tensor", "torch._jit_internal"),
    "torch.amp.autocast_mode",
)
"""The modules whose Python functions only call ops, and read no state beyond what `_settings` gives."""
_NATIVE_MODULES = ("torch._C._nn", "torch._C._linalg", "torch._C._fft", "torch._C._special")


class Unknown(Exception):
    """The graph holds something whose meaning could differ in another process."""


def spell(module: GraphModule, inputs: Sequence[Any], examples: Sequence[Any]) -> list[object]:
    checked: set[object] = set()
    nodes = [_spell_node(node, checked) for node in module.graph.nodes]
    return [nodes, [_spell_input(*pair) for pair in zip(inputs, examples)], _settings()]


def _settings() -> list[object]:
    """The global state that can change what an op decomposes into."""
    has_modes = torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack()
    if has_modes or torch._C._is_any_autocast_enabled() or torch._C._are_functorch_transforms_active():
        raise Unknown
    backends = torch.backends
    configs = torch._dynamo.config, torch._functorch.config, torch.fx.experimental._config
    return [
        cache.installed("torch"),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch.get_autocast_dtype("cpu"),
        torch.are_deterministic_algorithms_enabled(),
        torch.utils.deterministic.fill_uninitialized_memory,
        backends.mkldnn.enabled,
        backends.quantized.engine,
        backends.opt_einsum.enabled,
        backends.opt_einsum.strategy,
        backends.mha.get_fastpath_enabled(),
        backends.cuda.flash_sdp_enabled(),  # Despite their names, these three apply to the CPU too.
        backends.cuda.math_sdp_enabled(),
        backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        [
            (name, value)
            for config in configs
            for name, value in sorted(config.get_config_copy().items())
            if isinstance(value, int)
        ],
    ]


def _spell_node(node: Node, checked: set[object]) -> object:
    def literal(value: object) -> object:
        if type(value) not in _LITERALS:
            raise Unknown
        return value

    target = node.target
    if node.op == "call_function":
        _check_function(target, checked)
        is_op = isinstance(target, OpOverload | OpOverloadPacket)
        target = str(target) if is_op else (target.__module__, target.__qualname__, target.__name__)
    elif node.op == "call_method":
        _check_override(getattr(torch.Tensor, target, None), target, checked)
    elif node.op not in ("placeholder", "output"):
        raise Unknown
    arguments = repr(map_aggregate((node.args, node.kwargs), literal))
    return node.op, node.name, target, arguments, node.stack_trace


def _check_function(function: Any, checked: set[object]) -> None:
    """Passes ATen's ops, Python's arithmetic, and PyTorch's own functions that are made of those."""
    if isinstance(function, OpOverload | OpOverloadPacket):
        is_known = str(function).startswith(("aten.", "prims."))
    elif isinstance(function, BuiltinFunctionType):
        homes = operator, math, torch._C._VariableFunctions, *map(sys.modules.get, _NATIVE_MODULES)
        is_known = function in (getattr, torch._C._set_grad_enabled, torch._C._log_api_usage_once) or any(
            getattr(home, function.__name__, None) is function for home in homes
        )
    else:
        # A decorator can copy the name and the module of a function, but its globals are its own.
        is_known = isinstance(function, FunctionType) and function.__globals__["__name__"] in _PYTHON_MODULES
        if is_known and function not in checked:
            checked.add(function)
            _check_callees(function, checked)
    if not is_known:
        raise Unknown


def _check_callees(function: FunctionType, checked: set[object]) -> None:
    """PyTorch's function may be a wrapper around the user's, or call one that the user has replaced."""
    for cell in function.__closure__ or ():
        # A method that calls `super` holds its class in a cell.
        if not isinstance(cell.cell_contents, int | str) and cell.cell_contents is not torch.Tensor:
            _check_function(cell.cell_contents, checked)
    for name in function.__code__.co_names:
        for home in (function.__globals__, vars(torch), vars(torch._C._nn), vars(torch.Tensor)):
            _check_override(home.get(name), name, checked)


def _check_override(found: Any, name: str, checked: set[object]) -> None:
    """Refuses a callable that the user has put under one of PyTorch's names."""
    if not callable(found) or isinstance(found, type):
        return
    if not isinstance(found, FunctionType):
        if (
            type(found).__module__ != "builtins"
            or isinstance(found, MethodType)
            or name not in found.__name__
        ):
            raise Unknown
    elif (home := found.__globals__["__name__"]).partition(".")[0] != "torch":
        raise Unknown
    elif home in _PYTHON_MODULES or found.__closure__:
        _check_function(found, checked)


def _spell_input(value: object, example: Any) -> object:
    if isinstance(example, torch.SymInt):
        return str(example)
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or not isinstance(example, torch.Tensor):
        raise Unknown
    if example.layout != torch.strided or example.is_nested:
        raise Unknown
    layout = example.shape, example.stride(), example.storage_offset(), example.is_conj(), example.is_neg()
    return repr((type(value), example.dtype, example.device, example.requires_grad, layout))
