"""What a function accepts, and what it says of the rest."""

import gc
import pickle

import ml_dtypes
import numpy as np
import pytest

import tilewright
from tilewright import Error
from tilewright.runtime.dlpack import from_dlpack

SOURCE = """
func.func @copy(%image: tensor<?x3xf32>) -> tensor<?x3xf32> { return %image : tensor<?x3xf32> }
func.func @bits(%x: tensor<2xi16>) -> tensor<2xi16> { return %x : tensor<2xi16> }
func.func @wide(%x: tensor<2xi64>) -> tensor<2xi64> { return %x : tensor<2xi64> }
func.func @scalars(%a: i8, %b: bf16, %c: i1) -> (i8, bf16, i1) { return %a, %b, %c : i8, bf16, i1 }
func.func @numbers(%a: f32, %b: tensor<f64>, %c: i16, %d: i64) -> (f32, tensor<f64>, i16, i64) { return %a, %b, %c, %d : f32, tensor<f64>, i16, i64 }
func.func @save(%m: memref<?xi32>, %i: index) {
  %seven = arith.constant 7 : i32
  memref.store %seven, %m[%i] : memref<?xi32>
  return
}
"""
X = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(scope="module", params=["cpu", "reference"])
def module(request):
    return tilewright.compile(SOURCE, request.param)


class Exporter:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def test_any_layout_gives_the_same_result(module):
    read_only = np.frombuffer(X.tobytes(), np.float32).reshape(4, 3)
    layouts = [
        np.asfortranarray(X),
        np.repeat(X, 2, 1)[:, ::2],
        X[::-1].copy()[::-1],
        read_only,
        unaligned(X),
    ]
    for value in [
        X,
        *layouts,
        X.astype(">f4"),
        X.view(np.recarray),
        Exporter(X),
        pickle.loads(pickle.dumps(X)),
    ]:
        result = module.copy(value)
        assert result.tolist() == X.tolist() and result.dtype == np.float32 and result.flags.writeable
        assert not np.shares_memory(result, X)
    assert module.copy(np.broadcast_to(np.float32(2), (2, 3))).tolist() == [[2] * 3] * 2
    assert module.wide(np.array([1, 2], np.longlong)).tolist() == [1, 2]


def test_a_signless_integer_may_be_unsigned(module):
    for order in "<>":
        assert module.bits(np.array([1, 65535], f"{order}u2")).tolist() == [1, -1]


def test_scalars(module):
    for values in [(255, 1.5, True), (np.int8(-1), ml_dtypes.bfloat16(1.5), np.array(True))]:
        results = module.scalars(*values)
        assert [(each.shape, each.item()) for each in results] == [((), -1), ((), 1.5), ((), True)]


def test_python_numbers(module):
    for values, expected in [
        ((0.1, 0.1, -32768, -1), [float(np.float32(0.1)), 0.1, -32768, -1]),
        ((1e300, -2.0, 65535, 1 << 62), [np.inf, -2.0, -1, 1 << 62]),
        ((3, 4, True, (1 << 64) - 2), [3.0, 4.0, 1, -2]),
    ]:
        assert [each.item() for each in module.numbers(*values)] == expected


def test_a_memref_is_written_whatever_its_layout(module):
    memory = np.zeros(6, np.int32)
    assert module["save"](memory, 0) == ()
    module["save"](memory[1::2], 2)
    assert memory.tolist() == [7, 0, 0, 0, 0, 7]
    memory.flags.writeable = False
    with pytest.raises(Error, match=r"argument 0 \(%m\).* is read-only"):
        module["save"](memory, 1)
    assert memory[1] == 0


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("copy", (), r"takes 1 argument, but got 0; argument 0 \(%image\)"),
        ("copy", (X, X), "takes 1 argument, but got 2"),
        (
            "copy",
            (X.astype(np.float64),),
            r"argument 0 \(%image\) of @copy must be tensor<\?x3xf32>, but .*float64",
        ),
        ("copy", (X.view(np.int32),), "int32"),
        ("copy", (X.T,), r"%image.* has shape \(3, 4\)"),
        ("copy", (X[0],), r"has shape \(3,\)"),
        ("copy", (X.tolist(),), "is a list"),
        ("copy", (None,), "is a NoneType"),
        ("copy", (np.ma.array(X),), "masked"),
        ("numbers", (1.0, 1.0, 65536, 0), "%c.*out of its range"),
        ("numbers", (1.0, 1.0, 0, 1 << 64), "%d.*out of its range"),
        ("scalars", (256, 1, True), "%a.*out of its range"),
        ("scalars", (1.5, 1, True), "%a.*is the float 1.5"),
        ("scalars", (1, 1, 2), "%c.*out of its range"),
    ],
)
def test_a_wrong_argument_is_named(module, name, values, message):
    with pytest.raises(Error, match=message):
        module[name](*values)


def test_arguments_by_name(module):
    assert module.scalars(3, c=True, b=0.5) == (3, 0.5, True)
    for keywords, message in [
        ({"b": 0.5}, r"argument 2 \(%c\) of @scalars is missing"),
        ({"a": 1}, "given twice"),
        ({"d": 1}, "no argument named 'd'; it has a, b, c"),
    ]:
        with pytest.raises(Error, match=message):
            module.scalars(3, **keywords)


def test_a_missing_function_lists_the_others(module):
    with pytest.raises(Error, match="no public function @main; the module has @copy, @bits"):
        module.main()
    assert not hasattr(module, "main") and "copy" in module and "copy" in dir(module)


def test_results_outlive_later_calls_and_the_module():
    module = tilewright.compile(SOURCE)
    views = [module.copy(X + step)[1:] for step in range(50)]
    del module
    gc.collect()
    assert all((view == X[1:] + step).all() for step, view in enumerate(views))


def test_dlpack_carries_types_that_numpy_lacks():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[1.5, -2], [3, 4]], dtype=torch.bfloat16, requires_grad=True).T
    array = from_dlpack(tensor)
    assert array.dtype == ml_dtypes.bfloat16 and array.tolist() == tensor.tolist()
    assert array.ctypes.data == tensor.data_ptr()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "gpu"}, "target must be one of cpu"),
        ({"threads": 0}, "threads must be 1 to"),
        ({"threads": "2"}, "threads must be"),
        ({"cpu": "haswel"}, "did you mean 'haswell'"),
        ({"cpu": "haswell", "triple": "aarch64-linux-gnu"}, "is x86_64, but the triple"),
        ({"triple": "riscv64"}, "unsupported triple"),
        ({"outline": "some"}, "outline must be"),
        ({"microkernels": {"f": print}}, "must be a ctypes function"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(Error, match=message):
        tilewright.compile(SOURCE, **options)
