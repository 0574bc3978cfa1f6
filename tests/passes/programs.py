"""Seeded random programs. Each generator returns the text of `@main` and arguments for it."""

from math import prod
from random import Random

import numpy as np
from passes.harness import listed, small_integers, spelled


def _strided(view: np.ndarray) -> str:
    strides = [stride // view.itemsize for stride in view.strides]
    return f"memref<{spelled(view.shape, 'i64')}, strided<[{listed(strides)}], offset: ?>>"


def views(seed: int) -> tuple[str, list, np.ndarray]:
    """A chain of views of an argument whose elements are their own addresses, and NumPy's view of the same.

    The program returns the last view's offset, sizes and strides, and copies its elements to an argument.
    """
    random = Random(seed)
    shape = [random.choice([2, 4, 6, 8]) for _ in range(random.randint(1, 4))]
    view = root = np.arange(prod(shape)).reshape(shape)
    lines = [f"%v0 = memref.cast %a : memref<{spelled(shape, 'i64')}> to {_strided(view)}"]
    steps = random.randint(1, 4)
    for step in range(steps):
        before, source, rank = _strided(view), f"%v{step}", view.ndim
        kind, axis = (
            random.choice(["slice", "slice", "expand", "collapse", "transpose"]),
            random.randrange(rank),
        )
        if kind == "expand" and view.shape[axis] % 2 == 0 and view.shape[axis] > 2:
            sizes = (*view.shape[:axis], 2, view.shape[axis] // 2, *view.shape[axis + 1 :])
            strides = (*view.strides[:axis], view.strides[axis] * sizes[axis + 1], *view.strides[axis:])
            groups = [[i] if i < axis else [i, i + 1] if i == axis else [i + 1] for i in range(rank)]
            view = np.lib.stride_tricks.as_strided(view, sizes, strides)
            op = f"memref.expand_shape {source} {groups} output_shape {list(sizes)} : {before} into"
        elif (
            kind == "collapse"
            and axis
            and view.strides[axis - 1] == view.strides[axis] * view.shape[axis]
            and view.shape[axis] > 1
        ):
            sizes = (
                *view.shape[: axis - 1],
                view.shape[axis - 1] * view.shape[axis],
                *view.shape[axis + 1 :],
            )
            groups = [[i, axis] if i == axis - 1 else [i] for i in range(rank) if i != axis]
            view = np.lib.stride_tricks.as_strided(
                view, sizes, view.strides[: axis - 1] + view.strides[axis:]
            )
            op = f"memref.collapse_shape {source} {groups} : {before} into"
        elif kind == "transpose":
            order = random.sample(range(rank), rank)
            view = view.transpose(order)
            op = f"memref.transpose {source} ({listed([f'd{i}' for i in range(rank)])}) -> ({listed([f'd{i}' for i in order])}) : {before} to"
        else:
            starts = [random.randrange(min(size, 2)) for size in view.shape]
            strides = [random.randint(1, 3) for _ in starts]
            sizes = [
                random.randint(1, -((start - n) // stride))
                for start, n, stride in zip(starts, view.shape, strides)
            ]
            kept = [i for i in range(rank) if sizes[i] > 1 or i == axis or random.random() < 0.4]
            corner = view[tuple(slice(start, None) for start in starts)]
            view = np.lib.stride_tricks.as_strided(
                corner, [sizes[i] for i in kept], [view.strides[i] * strides[i] for i in kept]
            )
            offsets = ["%one" if start and random.random() < 0.6 else start for start in starts]
            op = f"memref.subview {source}[{listed(offsets)}] {sizes} {strides} : {before} to"
        lines.append(f"%v{step + 1} = {op} {_strided(view)}")
    rank, plain = view.ndim, f"memref<{spelled(view.shape, 'i64')}>"
    indices, types = listed([f"%i{i}" for i in range(rank)]), listed(["index"] * (1 + 2 * rank))
    lines += [
        f"%base, %m:{1 + 2 * rank} = memref.extract_strided_metadata %v{steps} : {_strided(view)} -> memref<i64>, {types}",
        *(f"affine.for %i{i} = 0 to {size} {{" for i, size in enumerate(view.shape)),
        f"%x = memref.load %v{steps}[{indices}] : {_strided(view)}",
        f"memref.store %x, %out[{indices}] : {plain}",
        "}" * rank,
        f"return {listed([f'%m#{i}' for i in range(1 + 2 * rank)])} : {types}",
    ]
    header = (
        f"func.func @main(%a: memref<{spelled(shape, 'i64')}>, %one: index, %out: {plain}) -> ({types}) {{"
    )
    return "\n".join([header, *lines, "}"]), [root, np.int64(1), np.zeros(view.shape, np.int64)], view


def loop_nest(seed: int) -> tuple[str, list]:
    """A nest whose result is a hash of the indices it visits, in order. Ranges may be empty or dynamic."""
    random = Random(seed)
    depth, type = random.randint(2, 4), random.choice(["index", "index", "i32", "i8"])
    parameters, arguments, lines, ranges = [], [], [], []
    for level in range(depth):
        lower = random.choice([0, 0, 3, -5, -120 if type == "i8" else 1])
        step = random.choice([1, 1, 2, 3] if lower > -100 else [70])
        upper = lower + random.choice([-3, 0, *[1, 2, 3, 4, 4, 5, 8] * 3]) if lower > -100 else 55
        for name, number in (("lower", lower), ("upper", upper), ("step", step)):
            if random.random() < 0.25:
                parameters.append(f"%{name}{level}: {type}")
                arguments.append(np.array(number, {"index": np.int64, "i32": np.int32, "i8": np.int8}[type]))
            else:
                lines.append(f"%{name}{level} = arith.constant {number} : {type}")
        ranges.append([f"%{name}{level}" for name in ("lower", "upper", "step")])
    lines += ["%h0 = arith.constant 7 : i64", "%prime = arith.constant 31 : i64"]
    is_parallel = type == "index" and random.random() < 0.3
    if is_parallel:
        variables, lowers, uppers, steps = (
            listed([f"%i{i}" for i in range(depth)]),
            *map(listed, zip(*ranges)),
        )
        lines.append(
            f"%r0 = scf.parallel ({variables}) = ({lowers}) to ({uppers}) step ({steps}) init (%h0) -> i64 {{"
        )
    else:
        suffix = "" if type == "index" else f" : {type}"
        for i, (lower, upper, step) in enumerate(ranges):
            lines.append(
                f"%r{i} = scf.for %i{i} = {lower} to {upper} step {step} iter_args(%h{i + 1} = %h{i}) -> (i64){suffix} {{"
            )
    value = "%h0" if is_parallel else f"%h{depth}"
    for i in range(depth):
        lines += [
            f"%w{i} = arith.{'index_cast' if type == 'index' else 'extsi'} %i{i} : {type} to i64",
            f"%p{i} = arith.muli {value}, %prime : i64",
            f"%s{i} = arith.xori %p{i}, %w{i} : i64",
        ]
        value = f"%s{i}"
    if is_parallel:
        lines.append(
            f"scf.reduce({value} : i64) {{ ^bb0(%x: i64, %y: i64): %z = arith.addi %x, %y : i64\n scf.reduce.return %z : i64 }} }}"
        )
    else:
        lines += [
            f"scf.yield {value if i == depth - 1 else f'%r{i + 1}'} : i64 }}" for i in reversed(range(depth))
        ]
    return "\n".join(
        [f"func.func @main({listed(parameters)}) -> i64 {{", *lines, "return %r0 : i64 }"]
    ), arguments


def affine_nest(seed: int) -> tuple[str, list]:
    """As `loop_nest`, with `affine.for`. The indices reach the hash through an `affine.load`."""
    random = Random(seed)
    depth, lines = random.randint(2, 3), ["%h0 = arith.constant 7 : i64", "%prime = arith.constant 31 : i64"]
    for i in range(depth):
        lower = random.choice(["0", "0", "-2", "%low", "max affine_map<()[s] -> (s, 0)>()[%low]"])
        upper = random.choice(["4", "5", "8", "%high", "min affine_map<()[s] -> (s, 3)>()[%high]", "0"])
        lines.append(
            f"%r{i} = affine.for %i{i} = {lower} to {upper} step {random.randint(1, 3)} iter_args(%h{i + 1} = %h{i}) -> (i64) {{"
        )
    table = f"memref<{spelled([10] * depth, 'i64')}>"
    lines += [
        f"%x = affine.load %table[{listed([f'%i{i} + 2' for i in range(depth)])}] : {table}",
        f"%p = arith.muli %h{depth}, %prime : i64",
        f"%r{depth} = arith.xori %p, %x : i64",
        *(f"affine.yield %r{i} : i64 }}" for i in range(depth, 0, -1)),
    ]
    header = f"func.func @main(%table: {table}, %low: index, %high: index) -> i64 {{"
    bounds = np.int64(random.randint(-2, 2)), np.int64(random.randint(-1, 8))
    return "\n".join([header, *lines, "return %r0 : i64 }"]), [
        np.arange(10**depth).reshape([10] * depth),
        *bounds,
    ]


def layouts(seed: int) -> tuple[str, list]:
    """Copies a matrix through a buffer with a layout, by any kind of access, and through a call."""
    random = Random(seed)
    rows, columns, a, b = (
        random.randint(1, 9),
        random.randint(1, 9),
        random.randint(2, 4),
        random.randint(2, 5),
    )
    results = random.choice(
        [
            f"i floordiv {a}, j floordiv {b}, i mod {a}, j mod {b}",
            f"j floordiv {b}, i, j mod {b}",
            "j, i",
            f"i * {columns + a} + j + {b}",
            f"(i * {columns} + j) floordiv {b}, (i * {columns} + j) mod {b}",
            f"{rows - 1} - i, j + 2",
        ]
    )
    is_dynamic = random.random() < 0.5 and "-" not in results
    shape = spelled([None, None] if is_dynamic else [rows, columns], "f32")
    plain, laid_out = f"memref<{shape}>", f"memref<{shape}, affine_map<(i, j) -> ({results})>>"

    def copy(source: str, source_type: str, target: str, target_type: str) -> str:
        kind = random.choice(["affine", "memref", "generic", "copy"])
        if kind == "copy":
            return f"memref.copy {source}, {target} : {source_type} to {target_type}"
        if kind == "generic":
            return f"""linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}}
              ins({source} : {source_type}) outs({target} : {target_type}) {{ ^bb0(%x: f32, %y: f32): linalg.yield %x : f32 }}"""
        return f"""affine.for %i = 0 to %m {{ affine.for %j = 0 to %n {{
            %x = {kind}.load {source}[%i, %j] : {source_type}
            {kind}.store %x, {target}[%i, %j] : {target_type} }} }}"""

    source = f"""
    func.func private @fill(%a: {plain}, %t: {laid_out}, %m: index, %n: index) -> {laid_out} {{
      {copy("%a", plain, "%t", laid_out)}
      return %t : {laid_out}
    }}
    func.func @main(%a: {plain}, %b: {plain}, %m: index, %n: index) {{
      %t = memref.alloc({"%m, %n" if is_dynamic else ""}) : {laid_out}
      %u = memref.alloc({"%m, %n" if is_dynamic else ""}) : {laid_out}
      %filled = call @fill(%a, %t, %m, %n) : ({plain}, {laid_out}, index, index) -> {laid_out}
      {copy("%filled", laid_out, "%u", laid_out) if not is_dynamic else copy("%a", plain, "%u", laid_out)}
      {copy("%u", laid_out, "%b", plain)}
      memref.dealloc %t : {laid_out}
      memref.dealloc %u : {laid_out}
      return
    }}"""
    array = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
    return source, [array, np.zeros_like(array), np.int64(rows), np.int64(columns)]


_DTYPES = {
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
}
_MATMUL = "affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>"


def linalg_op(seed: int, container: str = "memref") -> tuple[str, list]:
    """One op of three operands, with sizes that tiles do not divide; for several of them zero is not neutral."""
    random = Random(seed)
    m, n, k = (random.randint(1, 7) for _ in range(3))
    kind = random.choice(["matmul", "matmul", "max", "product", "divide", "index", "convolution"])
    narrow, wide = random.choice(
        [("f32", "f32"), ("f16", "f32"), ("f64", "f64"), ("i8", "i32"), ("i32", "i32")]
    )
    shapes, body = [(m, k), (k, n), (m, n)], ""
    op = f'linalg.generic {{indexing_maps = [{_MATMUL}], iterator_types = ["parallel", "parallel", "reduction"]}}'
    if kind == "matmul":
        op = "linalg.matmul"
    elif kind == "convolution":
        op, shapes = "linalg.conv_2d", [(m + k - 1, n + 1), (k, 2), (m, n)]
    elif kind == "divide":
        op, shapes, narrow = "linalg.div", [(m, n)] * 3, wide
    else:
        narrow = wide = "i64"
        term = {
            "max": "arith.addi %x, %y : i64",
            "product": "arith.muli %x, %y : i64",
            "index": "arith.index_cast %i : index to i64",
        }[kind]
        combine = {"max": "maxsi", "product": "muli", "index": "addi"}[kind]
        body = f"""{{ ^bb0(%x: i64, %y: i64, %z: i64):
          %i = linalg.index {random.randrange(3)} : index
          %t = {term}
          %u = arith.{combine} %z, %t : i64
          linalg.yield %u : i64 }}"""
    elements, is_dynamic = [narrow, narrow, wide], random.random() < 0.5
    a, b, c = (
        f"{container}<{spelled([None] * 2 if is_dynamic else s, e)}>" for s, e in zip(shapes, elements)
    )
    result, arrow, returned = ("%r = ", f"-> {c}", f"%r : {c}") if container == "tensor" else ("", "", "")
    source = f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) {arrow} {{
      {result}{op} ins(%a, %b : {a}, {b}) outs(%c : {c}) {body} {arrow}
      return {returned}
    }}"""
    # All negative, so that a stray zero would win a maximum.
    return source, [
        -1 - abs(small_integers(seed + i, s, _DTYPES[e])) for i, (s, e) in enumerate(zip(shapes, elements))
    ]
