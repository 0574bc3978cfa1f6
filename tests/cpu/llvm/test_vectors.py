import numpy as np
import pytest
from low_form import assembly, build


def function(body: str, element: str = "f32") -> str:
    """In `body`, M is the type of %x and %out and V a vector of 8. %v is the start of %x."""
    text = f"""
    func.func @f(%x: M, %out: M, %n: index) {{
      %c0 = arith.constant 0 : index
      %v = vector.load %x[%c0] : M, V
      {body}
      return
    }}"""
    return text.replace("M", f"memref<?x{element}>").replace("V", f"vector<8x{element}>")


def run(body: str, x, n: int = 0, element: str = "f32", **options):
    out = np.zeros_like(x)
    build(function(body, element), **options).f(x, out, n)
    return out.tolist()


X = np.arange(1, 17, dtype=np.float32)


@pytest.mark.parametrize("cpu", ["host", "x86-64"])
def test_masks(cpu):
    module = build(
        function("""
        %mask = vector.create_mask %n : vector<8xi1>
        %c8 = arith.constant 8 : index
        %r = vector.maskedload %x[%c8], %mask, %v : M, vector<8xi1>, V into V
        %first = vector.constant_mask [6] : vector<8xi1>
        vector.maskedstore %out[%c0], %first, %r : M, vector<8xi1>, V""", "i8"),
        cpu=cpu,
    )  # fmt: skip
    x = X.astype(np.int8)
    for n in (-(1 << 32) + 2, 0, 3, 8, 1 << 32):
        out = np.zeros_like(x)
        module.f(x, out, n)
        assert out.tolist() == [x[8 + i] if i < n else x[i] for i in range(6)] + [0] * 10


def test_gather_and_scatter_take_signed_offsets_from_a_base():
    body = """
    %steps = vector.step : vector<8xindex>
    %back = arith.constant dense<[0, -1, -2, -3, -4, -5, -6, -99]> : vector<8xi32>
    %mask = vector.constant_mask [7] : vector<8xi1>
    %r = vector.gather %x[%n] [%back], %mask, %v : M, vector<8xi32>, vector<8xi1>, V into V
    %twice = arith.addi %steps, %steps : vector<8xindex>
    vector.scatter %out[%c0] [%twice], %mask, %r : M, vector<8xindex>, vector<8xi1>, V"""
    assert run(body, X, 10) == [11, 0, 10, 0, 9, 0, 8, 0, 7, 0, 6, 0, 5, 0, 0, 0]


def test_lanes_move():
    body = """
    %e = vector.extract %v[%n] : f32 from V
    %short = vector.broadcast %e : f32 to vector<2xf32>
    %s = vector.shuffle %short, %v [9, 0, 2, 3, 1, 4, 5, 6] : vector<2xf32>, V
    %r = vector.insert %e, %s[7] : f32 into V
    memref.prefetch %x[%n], read, locality<3>, data : M
    vector.store %r, %out[%c0] : M, V"""
    assert run(body, X, 5)[:8] == [8, 6, 1, 2, 6, 3, 4, 6]


@pytest.mark.parametrize(
    ("element", "kind", "expected"),
    [
        ("f32", "add", 1 + 28),
        ("f32", "mul", 5040),
        ("f32", "maximumf", 7),
        ("f32", "minnumf", 1),
        ("i32", "xor", 1),
        ("i32", "maxsi", 7),
    ],
)
def test_reductions_of_odd_length_with_an_accumulator(element, kind, expected):
    body = f"""
    %odd = vector.load %x[%c0] : M, vector<7x{element}>
    %start = vector.extract %v[0] : {element} from V
    %r = vector.reduction <{kind}>, %odd, %start : vector<7x{element}> into {element}
    memref.store %r, %out[%c0] : M"""
    assert run(body, X.astype({"f32": np.float32, "i32": np.int32}[element]), element=element)[0] == expected


def test_streaming_stores_are_fenced_and_survive_any_alignment():
    text = function("vector.store %v, %out[%n] {nontemporal = true} : M, V")
    code = assembly(text, cpu="haswell")
    assert "vmovntps\t%ymm" in code and "sfence" in code
    module = build(text)
    for n in range(8):
        out = np.zeros(16, np.float32)
        module.f(X, out, n)
        assert out.tolist() == [0] * n + X[:8].tolist() + [0] * (8 - n)


@pytest.mark.parametrize("mask", ["vector.constant_mask [1]", "vector.create_mask %one"])
@pytest.mark.parametrize(("wide", "narrow", "lanes"), [(32, 16, 16), (32, 8, 16), (64, 32, 8)])
def test_a_truncated_store_of_one_lane_leaves_its_neighbours_alone(wide, narrow, lanes, mask):
    module = build(f"""
    func.func @f(%x: memref<?xi{wide}>, %out: memref<?xi{narrow}>) {{
      %c0 = arith.constant 0 : index
      %one = arith.constant 1 : index
      %mask = {mask} : vector<{lanes}xi1>
      %v = vector.load %x[%c0] : memref<?xi{wide}>, vector<{lanes}xi{wide}>
      %cut = arith.trunci %v : vector<{lanes}xi{wide}> to vector<{lanes}xi{narrow}>
      vector.maskedstore %out[%c0], %mask, %cut : memref<?xi{narrow}>, vector<{lanes}xi1>, vector<{lanes}xi{narrow}>
      return
    }}""")
    out = np.zeros(lanes, f"int{narrow}")
    module.f(np.full(lanes, -1, f"int{wide}"), out)
    assert out.tolist() == [-1] + [0] * (lanes - 1)
