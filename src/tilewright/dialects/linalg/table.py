"""Every named op of linalg, as its operands' indices and the formula of its body.

Indices are written as for `einsum`, one letter a loop:

- A loop that the output lacks is a reduction.
- In the first operand, `h` stands for `h * stride + H * dilation` where the op has a loop `H`.
- `*` is all the output's loops, and an empty operand is a scalar.
- The loops run in the order given after `;`. By default: the output's, then the second operand's.
"""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.builtin import f64, i32
from xdsl.ir import SSAValue

from tilewright.dialects.linalg.scalars import ARITIES, Body

Formula = Callable[..., SSAValue]
"""Takes a `Body` and one element of each operand, and gives the next element of the output."""


@dataclass(frozen=True)
class Named:
    indices: str
    formula: Formula
    options: tuple[str, ...] = ()
    """The properties that the op takes, besides the strides and dilations of a window."""
    unsigned: bool = False


def _product(body: Body, left: SSAValue, right: SSAValue, total: SSAValue) -> SSAValue:
    return body.apply(
        "add", total, body.apply("mul", body.cast(left, total.type), body.cast(right, total.type))
    )


def _quantized(
    body: Body, left: SSAValue, right: SSAValue, left_zero: SSAValue, right_zero: SSAValue, total: SSAValue
) -> SSAValue:
    left, right = (
        body.apply("sub", body.cast(value, total.type), body.cast(zero, total.type))
        for value, zero in ((left, left_zero), (right, right_zero))
    )
    return _product(body, left, right, total)


def _scaled(
    body: Body, left: SSAValue, left_scale: SSAValue, right: SSAValue, right_scale: SSAValue, total: SSAValue
) -> SSAValue:
    left, right = (
        body.apply("mul", body.cast(value, total.type), body.cast(scale, total.type))
        for value, scale in ((left, left_scale), (right, right_scale))
    )
    return _product(body, left, right, total)


def _pool(function: str) -> Formula:
    return lambda body, image, _window, total: body.apply(function, total, body.cast(image, total.type))


def _copy(body: Body, value: SSAValue, output: SSAValue) -> SSAValue:
    return body.cast(value, output.type)


def _random(body: Body, low: SSAValue, high: SSAValue, state: SSAValue, output: SSAValue) -> SSAValue:
    """Two steps of a linear congruential generator, one for each index, scaled into `low`..`high`."""
    for loop in (0, 1):
        state = body.apply("add", body.cast(body.index(loop), i32), state)
        state = body.apply("mul", state, body.constant(1103515245, i32))
        state = body.apply("add", state, body.constant(12345, i32))
    positive = body.apply("add", body.cast(state, f64), body.constant(2147483647, f64))
    scale = body.apply("mul", body.apply("sub", high, low), body.constant(2.3283064e-10, f64))
    return body.cast(body.apply("add", body.apply("mul", positive, scale), low), output.type)


def elementwise(function: str, casts: bool = False) -> Named:
    def formula(body: Body, *elements: SSAValue) -> SSAValue:
        *inputs, output = elements
        return body.apply(function, *(body.cast(value, output.type) if casts else value for value in inputs))

    return Named(",".join("*" * ARITIES[function]) + "->*", formula)


_PRODUCTS = {
    "dot": "k,k->",
    "matvec": "mk,k->m",
    "vecmat": "k,kn->n",
    "batch_matvec": "bmk,bk->bm",
    "batch_vecmat": "bk,bkn->bn",
    "batch_matmul_transpose_a": "bkm,bkn->bmn",
    "batch_matmul_transpose_b": "bmk,bnk->bmn",
    "mmt4d": "mkxz,nkyz->mnxy;mnkxyz",
    "batch_mmt4d": "bmkxz,bnkyz->bmnxy;bmnkxyz",
    "conv_1d": "w,W->w",
    "conv_2d": "hw,HW->hw",
    "conv_3d": "dhw,DHW->dhw",
    "conv_1d_nwc_wcf": "nwc,Wcf->nwf",
    "conv_1d_ncw_fcw": "ncw,fcW->nfw",
    "conv_2d_nhwc_hwcf": "nhwc,HWcf->nhwf",
    "conv_2d_nhwc_fhwc": "nhwc,fHWc->nhwf",
    "conv_2d_nchw_fchw": "nchw,fcHW->nfhw",
    "conv_2d_ngchw_fgchw": "ngchw,fgcHW->ngfhw",
    "conv_2d_ngchw_gfchw": "ngchw,gfcHW->ngfhw",
    "conv_2d_nhwgc_gfhwc": "nhwgc,gfHWc->nhwgf",
    "conv_3d_ndhwc_dhwcf": "ndhwc,DHWcf->ndhwf",
    "conv_3d_ncdhw_fcdhw": "ncdhw,fcDHW->nfdhw",
    "depthwise_conv_1d_nwc_wc": "nwc,Wc->nwc",
    "depthwise_conv_1d_ncw_cw": "ncw,cW->ncw;nwcW",
    "depthwise_conv_1d_nwc_wcm": "nwc,Wcm->nwcm",
    "depthwise_conv_2d_nhwc_hwc": "nhwc,HWc->nhwc",
    "depthwise_conv_2d_nchw_chw": "nchw,cHW->nchw;nhwcHW",
    "depthwise_conv_2d_nhwc_hwcm": "nhwc,HWcm->nhwcm",
    "depthwise_conv_3d_ndhwc_dhwc": "ndhwc,DHWc->ndhwc;ndhwDHWc",
    "depthwise_conv_3d_ncdhw_cdhw": "ncdhw,cDHW->ncdhw;ndhwDHWc",
    "depthwise_conv_3d_ndhwc_dhwcm": "ndhwc,DHWcm->ndhwcm;ndhwmDHWc",
}

_QUANTIZED = (
    *("conv_2d_nhwc_hwcf", "conv_2d_nhwc_fhwc", "conv_2d_nchw_fchw", "conv_2d_ngchw_gfchw"),
    *(
        "conv_2d_nhwgc_gfhwc",
        "conv_3d_ndhwc_dhwcf",
        "depthwise_conv_2d_nhwc_hwc",
        "depthwise_conv_2d_nhwc_hwcm",
    ),
)

_POOLS = {
    "nwc": ("nwc,W->nwc", "sum max min max_unsigned min_unsigned"),
    "ncw": ("ncw,W->ncw", "sum max"),
    "nhwc": ("nhwc,HW->nhwc", "sum max min max_unsigned min_unsigned"),
    "nchw": ("nchw,HW->nchw", "sum max"),
    "ndhwc": ("ndhwc,DHW->ndhwc", "sum max min"),
}

_ELEMENTWISE = (
    *("exp", "log", "abs", "ceil", "floor", "negf", "reciprocal", "round", "sqrt", "rsqrt", "square", "tanh"),
    *("erf", "add", "sub", "mul", "div", "div_unsigned", "max", "min", "powf", "select"),
)

_FUNCTIONS = {"sum": "add", "max": "max_signed", "min": "min_signed"}
_CAST, _MAPS = ("cast",), ("cast", "indexing_maps")

TABLE: dict[str, Named] = {
    "copy": Named("*->*", _copy, _CAST),
    "fill": Named("->*", _copy),
    "fill_rng_2d": Named(",,->mn", _random),
    "matmul": Named("mk,kn->mn", _product, _MAPS),
    "matmul_transpose_a": Named("km,kn->mn", _product, _CAST),
    "matmul_transpose_b": Named("mk,nk->mn", _product, _CAST),
    "matmul_unsigned": Named("mk,kn->mn", _product, unsigned=True),
    "batch_matmul": Named("bmk,bkn->bmn", _product, _MAPS),
    "batch_reduce_matmul": Named("bmk,bkn->mn;bmnk", _product, _MAPS),
    "contract": Named("*,*->*", _product, _MAPS),
    "scaled_contract": Named("*,*,*,*->*", _scaled, _MAPS),
    "quantized_matmul": Named("mk,kn,,->mn", _quantized),
    "quantized_batch_matmul": Named("bmk,bkn,,->bmn", _quantized),
    **{name: Named(indices, _product) for name, indices in _PRODUCTS.items()},
    **{f"{name}_q": Named(_PRODUCTS[name].replace("->", ",,->"), _quantized) for name in _QUANTIZED},
    **{
        f"pooling_{layout}_{kind}": Named(
            indices, _pool(_FUNCTIONS.get(kind, kind)), unsigned="unsigned" in kind
        )
        for layout, (indices, kinds) in _POOLS.items()
        for kind in kinds.split()
    },
    **{name: elementwise(_FUNCTIONS.get(name, name)) for name in _ELEMENTWISE},
}
