"""The lowerings of ops on tensors, against NumPy and against the program as it is written."""

import ml_dtypes
import numpy as np
import pytest
from lowering import after, assert_close, both, floats, lowered, names

from tilewright import Error

T, T3 = "tensor<?x?xf32>", "tensor<?x?x?xf32>"
X = floats(4, 6)


def program(arguments: str, result: str, body: str) -> str:
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(4))
    return f"func.func @main({arguments}) -> {result} {{\n{constants}{body}\nreturn %r : {result}\n}}"


def padded(amounts: str, result: str, region: str = "tensor.yield %v : f32") -> str:
    body = f"%r = tensor.pad %x {amounts} {{\n^bb0(%i: index, %j: index):\n{region}\n}} : {T} to {result}"
    return program(f"%x: {T}, %n: index, %v: f32", result, body)


CASES = {
    "pad": (padded("low[1, %n] high[%n, 0]", T), (X, 2, 7.0), np.pad(X, ((1, 2), (2, 0)), constant_values=7)),
    "pad to a static type": (padded("low[0, %n] high[1, 0]", "tensor<5x8xf32>"), (X, 2, 0.0), np.pad(X, ((0, 1), (2, 0)))),
    "pad that crops": (padded("low[-1, 1] high[0, -2]", T), (X, 0, 0.0), np.pad(X[1:, :-2], ((0, 0), (1, 0)))),
    "pad by reflection": (
        padded("low[0, %n] high[0, 0]", T, f"%k = arith.subi %n, %j : index\n%e = tensor.extract %x[%i, %k] : {T}\ntensor.yield %e : f32"),
        (X, 2, 0.0),
        np.pad(X, ((0, 0), (2, 0)), "reflect"),
    ),
    "concat": (
        program(f"%a: {T}, %b: tensor<4x2xf32>", T, f"%r = tensor.concat dim(1) %a, %b, %a : ({T}, tensor<4x2xf32>, {T}) -> {T}"),
        (X, floats(4, 2)),
        np.hstack([X, floats(4, 2), X]),
    ),
    "generate": (
        program("%n: index", "tensor<?x2xindex>", "%r = tensor.generate %n {\n^bb0(%i: index, %j: index):\n%s = arith.subi %i, %j : index\ntensor.yield %s : index\n} : tensor<?x2xindex>"),
        (3,),
        np.subtract.outer(range(3), range(2)),
    ),
    "from_elements": (program("%n: index", "tensor<2x2xindex>", "%r = tensor.from_elements %c3, %n, %n, %c1 : tensor<2x2xindex>"), (9,), [[3, 9], [9, 1]]),
    "splat": (program("%n: index, %v: f32", T, f"%r = tensor.splat %v[%n, %c2] : {T}"), (3, 1.5), np.full((3, 2), 1.5)),
    "reshape": (
        program(f"%x: {T}, %s: tensor<3xi32>", "tensor<?x3x?xf32>", f"%r = tensor.reshape %x(%s) : ({T}, tensor<3xi32>) -> tensor<?x3x?xf32>"),
        (X, np.int32([2, 3, 4])),
        X.reshape(2, 3, 4),
    ),
    "expand and collapse": (
        program(f"%x: {T}, %n: index", T, f"%d = tensor.dim %x, %c0 : {T}\n%e = tensor.expand_shape %x [[0], [1, 2]] output_shape [%d, 2, %n] : {T} into tensor<?x2x?xf32>\n%r = tensor.collapse_shape %e [[0, 1], [2]] : tensor<?x2x?xf32> into {T}"),
        (X, 3),
        X.reshape(8, 3),
    ),
    "slices that drop a dimension": (
        program(f"%x: {T}, %n: index", T, f"%s = tensor.extract_slice %x[%n, 0] [1, %c3] [1, 2] : {T} to tensor<?xf32>\n%r = tensor.insert_slice %s into %x[1, 0] [%c3, 1] [1, 1] : tensor<?xf32> into {T}"),
        (X, 2),
        np.hstack([[[X[0, 0]], *X[2, ::2, None]], X[:, 1:]]),
    ),
    "bitcast": (program(f"%x: {T}", "tensor<4x?xui32>", f"%r = tensor.bitcast %x : {T} to tensor<4x?xui32>"), (X,), X.view(np.uint32)),
    "dim": (program(f"%x: {T}, %n: index", "index", f"%r = tensor.dim %x, %n : {T}"), (X, 1), 6),
    "gather": (
        program(f"%x: {T}, %i: tensor<?x1xi32>", "tensor<?x?x1xf32>", f"%r = tensor.gather %x[%i] gather_dims([1]) : ({T}, tensor<?x1xi32>) -> tensor<?x?x1xf32>"),
        (X, np.int32([[5], [0], [5]])),
        X.T[[5, 0, 5], :, None],
    ),
    "scatter": (
        program(f"%x: {T}, %i: tensor<2x1xindex>, %u: tensor<2x?xf32>", T, f"%r = tensor.scatter %u into %x[%i] scatter_dims([0]) unique : (tensor<2x?xf32>, {T}, tensor<2x1xindex>) -> {T}"),
        (X, np.int64([[3], [0]]), X[1:3].copy()),
        X[[2, 1, 2, 1]],
    ),
    "select of whole tensors": (program(f"%c: i1, %a: {T}, %b: {T}", T, f"%r = arith.select %c, %a, %b : {T}"), (True, X, X + 1), X),
    "two results": (
        program("%a: tensor<?xi8>", "tensor<?xi8>", "%l, %r = arith.mului_extended %a, %a : tensor<?xi8>"),
        (np.int8([16, -56]),),
        [1, -100],
    ),
    "softmax": (
        program(f"%x: {T}", T, f"%r = linalg.softmax dimension(0) ins(%x : {T}) outs(%x : {T}) -> {T}"),
        (X + 200,),
        np.exp((X + 200).astype(np.float64)) / np.exp((X + 200).astype(np.float64)).sum(0),
    ),
    "pack": (
        program(f"%x: {T}, %n: index, %v: f32, %e: tensor<?x?x?x3xf32>", "tensor<?x?x?x3xf32>", f"%r = tensor.pack %x padding_value(%v : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [%n, 3] into %e : {T} -> tensor<?x?x?x3xf32>"),
        (X, 5, 0.0, floats(2, 2, 5, 3)),
        np.pad(X, ((0, 2), (0, 4))).reshape(2, 3, 2, 5).transpose(2, 0, 3, 1),
    ),
    "unpack": (
        program(f"%p: tensor<3x2x4x2xf32>, %e: {T3}", T3, f"%r = linalg.unpack %p outer_dims_perm = [1, 2, 0] inner_dims_pos = [1] inner_tiles = [2] into %e : tensor<3x2x4x2xf32> -> {T3}"),
        (floats(3, 2, 4, 2), floats(4, 5, 2)),
        floats(3, 2, 4, 2).transpose(2, 0, 3, 1).reshape(4, 6, 2)[:, :5],
    ),
    "flow slice and update": (
        program("%x: tensor<4x6xf32>", "tensor<4x6xf32>", "%s = flow.tensor.slice %x[%c1, %c0 for %c1, %c3] : tensor<4x6xf32> -> tensor<1x?xf32>{%c3}\n%t = flow.tensor.tie_shape %s : tensor<1x?xf32>{%c3}\n%r = flow.tensor.update %t, %x[%c0, %c0] : tensor<1x?xf32>{%c3} -> %x as tensor<4x6xf32>"),
        (X,),
        np.vstack([[*X[1, :3], *X[0, 3:]], X[1:]]),
    ),
    "flow load and store": (
        program("%x: tensor<2xi32>", "tensor<2xi32>", "%v = flow.tensor.load %x[%c1] : tensor<2xi32>\n%r = flow.tensor.store %v, %x[%c0] : tensor<2xi32>"),
        (np.int32([4, 5]),),
        [5, 5],
    ),
    "bits to narrower elements": (program("%x: tensor<4x6xf32>", "tensor<96xi8>", "%r = flow.tensor.bitcast %x : tensor<4x6xf32> -> tensor<96xi8>"), (X,), X.view(np.int8).ravel()),
    "bits to wider elements": (program("%x: tensor<4x12xi16>", "tensor<4x6xf32>", "%r = flow.tensor.bitcast %x : tensor<4x12xi16> -> tensor<4x6xf32>"), (X.view(np.int16),), X),
    "unsigned constant": (program("", "tensor<2xui8>", "%r = util.unfoldable_constant dense<[200, 3]> : tensor<2xui8>"), (), [200, 3]),
    "dynamic constant": (program("", "tensor<?xi8>", "%r = flow.tensor.dynamic_constant dense<[1, 2]> : tensor<2xi8> -> tensor<?xi8>"), (), [1, 2]),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_an_op_agrees_with_numpy(case):
    source, arguments, expected = CASES[case]
    run = after if case in ("pad that crops",) else both
    assert_close(run(source)(*arguments), expected)


def test_unranked_tensors_take_the_rank_they_were_cast_from():
    source = f"""
    func.func private @measure(%u: tensor<*xf32>) -> (tensor<*xf32>, index) {{
      %rank = tensor.rank %u : tensor<*xf32>
      return %u, %rank : tensor<*xf32>, index
    }}
    func.func @main(%x: tensor<4x6xf32>) -> ({T}, index) {{
      %u = tensor.cast %x : tensor<4x6xf32> to tensor<*xf32>
      %d, %rank = call @measure(%u) : (tensor<*xf32>) -> (tensor<*xf32>, index)
      %r = tensor.cast %d : tensor<*xf32> to {T}
      return %r, %rank : {T}, index
    }}"""
    assert_close(after(source)(X), (X, 2))
    with pytest.raises(Error, match="another rank"):
        lowered(source.replace(T, T3))


def test_a_narrow_softmax_is_summed_in_f32():
    type = "tensor<1000xbf16>"
    main = after(
        program(
            f"%x: {type}",
            type,
            f"%r = linalg.softmax dimension(0) ins(%x : {type}) outs(%x : {type}) -> {type}",
        )
    )
    assert (main(np.zeros(1000, ml_dtypes.bfloat16)) == ml_dtypes.bfloat16(0.001)).all()


def test_softmax_and_pack_write_to_memrefs():
    main = both("""
    func.func @main(%x: memref<4x6xf32>, %y: memref<?x6xf32>, %p: memref<4x3x2xf32>) {
      linalg.softmax dimension(1) ins(%x : memref<4x6xf32>) outs(%y : memref<?x6xf32>)
      linalg.pack %x inner_dims_pos = [1] inner_tiles = [2] into %p : memref<4x6xf32> -> memref<4x3x2xf32>
      return
    }""")
    y, packed = np.zeros_like(X), floats(4, 3, 2)
    main(X, y, packed)
    assert_close((y, packed), (np.exp(X) / np.exp(X).sum(1, keepdims=True), X.reshape(4, 3, 2)))


def test_a_constant_pad_is_a_fill_and_an_insert():
    source = padded("low[1, 1] high[1, 1]", T, "%z = arith.constant 0.0 : f32\ntensor.yield %z : f32")
    found = [name for name in names(lowered(source)) if name.startswith(("linalg", "cf", "tensor.i"))]
    assert found == ["linalg.generic", "linalg.yield", "tensor.insert_slice"]
