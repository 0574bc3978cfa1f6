"""Graphs whose size once made the compiler recurse too deeply."""

import numpy as np
from onnx_models import agree, floats, parsed


def test_a_long_stencil_on_a_dynamic_length_compiles():
    steps = [
        f"p{n} = Slice(v{n}, one, end, zero) q{n} = Slice(v{n}, zero, last, zero) v{n + 1} = Add(p{n}, q{n})"
        for n in range(66)
    ]
    bounds = {name: np.array([n]) for name, n in {"zero": 0, "one": 1, "last": -1, "end": 2**63 - 1}.items()}
    model = parsed(f"g (float[n,8] v0) => (float[?,8] v66) {{ {' '.join(steps)} }}", **bounds)
    agree(model, [np.abs(floats(200, 8))])
