"""PyTorch in eager mode, which brings MKL and oneDNN."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from harness.cases import DTYPES, LAYERNORM_EPSILON, Case
from suites import models, training
from torch._inductor import config as inductor
from torch.nn import functional

from sides import THREADS, Way

torch.set_num_threads(THREADS)
torch.set_grad_enabled(False)
# Lets Inductor take weights as constants and pack them, as Tilewright does.
inductor.freezing = True

FUNCTIONS = {
    "matmul": torch.matmul,
    "chain": lambda a, b: a @ (a @ (a @ b)),
    "dense": lambda x, weights, bias: torch.addmm(bias, x, weights).tanh_(),
    "softmax": lambda x: torch.softmax(x, -1),
    "layernorm": lambda x: functional.layer_norm(x, x.shape[-1:], eps=LAYERNORM_EPSILON),
    "transpose": lambda x: x.T.contiguous(),
    "add": torch.add,
}


def _to_torch(array: np.ndarray) -> torch.Tensor:
    if array.dtype == DTYPES["bf16"]:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(DTYPES["bf16"])
    return tensor.numpy()


def _attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, horizon: int | None) -> torch.Tensor:
    """A step is given just the keys in use, with no mask, and its grouped heads as rows."""
    if horizon:
        in_use = (each[None, :, : horizon + 1] for each in (k, v))
        return functional.scaled_dot_product_attention(q.flatten(1, 2)[None], *in_use).view(q.shape)
    return functional.scaled_dot_product_attention(
        q.flatten(0, 1)[None], k[None], v[None], is_causal=horizon == 0, enable_gqa=q.shape[1] > 1
    ).reshape(q.shape)


def _functions(case: Case) -> dict[str, Callable[..., torch.Tensor]]:
    if case.operation == "model":
        return {"eager": models.load(case.name)[0]}
    if case.operation == "conv":
        return {"conv2d": lambda x, weights: functional.conv2d(x, weights, stride=case.stride)}
    if case.operation == "attention":
        return {"scaled_dot_product_attention": partial(_attention, horizon=case.horizon)}
    if case.element == "i8":
        # An f32 sum of up to 1024 products of i8 values is exact.
        working = torch.float32 if case.shapes[0][-1] <= 1024 else torch.float64
        return {
            "_int_mm": torch._int_mm,
            "through floats": lambda a, b: (a.to(working) @ b.to(working)).int(),
        }
    if case.result_element == "bf16":
        return {"direct": torch.matmul, "through f32": lambda a, b: (a.float() @ b.float()).bfloat16()}
    if case.element == "bf16":
        # On a CPU, PyTorch's own bf16 product rounds its result to bf16.
        return {"through f32": lambda a, b: a.float() @ b.float()}
    return {"direct": FUNCTIONS[case.operation]}


def ways(case: Case, inputs: list[np.ndarray], backend: str | None = None) -> Iterator[Way]:
    """With a `backend`, the same functions go through `torch.compile`."""
    if case.operation == "training":
        torch.compiler.reset()
        yield Way(backend or "eager", training.step_of(case.name, backend), (), training.gradients)
        return
    for name, function in _functions(case).items():
        if backend is not None:
            torch.compiler.reset()
            name, function = backend, torch.compile(function, backend=backend)
        yield Way(name, function, tuple(map(_to_torch, inputs)), _to_numpy)
