"""Dynamic sizes, functions, control flow and random draws."""

import itertools

import numpy as np
import onnx
import pytest
from onnx_models import agree, floats, integers, parsed

import tilewright
from tilewright.importers import sources


def ops_of(model):
    return [op.name for op in sources.read(model).walk()]


def test_a_chain_of_shape_ops_leaves_nothing():
    model = parsed(
        """g (float[batch, length, 12] x) => (float[] y) {
            shape = Shape(x)
            size = Gather(shape, one)
            list = Unsqueeze(size, first)
            narrow = Cast<to = 6>(list)
            wide = Cast<to = 7>(narrow)
            wanted = Concat<axis = 0>(first, wide, rest)
            is_kept = Equal(wanted, nothing)
            chosen = Where(is_kept, one, wanted)
            y = Reshape(x, chosen)
        }""",
        one=1,
        first=[0],
        rest=[-1, 4],
        nothing=-7,
    )
    assert not {"linalg.generic", "tensor.extract", "arith.select"} & set(ops_of(model))
    module = agree(model, [floats(2, 5, 12)])
    assert module.signatures["main"].results[0].shape == (None, None, 3, 4)


def test_a_dynamic_size_of_one_is_stretched():
    model = parsed("g (float[a, b] x, float[c, d] y) => (float[] z) { s = Add(x, y) z = Mul(s, x) }")
    shapes = itertools.product([(3, 4), (1, 4), (3, 1), (1, 1)], repeat=2)
    module = agree(model, *([floats(*x), floats(*y)] for x, y in [*shapes, ((0, 4), (1, 4))]))
    with pytest.raises(tilewright.Error, match=r"node 's' \(Add, opset 18\): error: .*neither equal nor 1"):
        module.main(floats(2, 4), floats(3, 4))


@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        ("Add(x, w)", [(1, 1, 1), (2, 3, 3)]),
        ("MatMul(x, w)", [(1, 5, 3), (2, 5, 3)]),
        ("Expand(x, shape)", [(1, 3, 1), (2, 1, 3)]),
        ('Einsum<equation = "bij,bjk->bik">(x, w)', [(1, 5, 3), (2, 5, 3)]),
    ],
)
def test_a_dynamic_size_is_stretched_to_a_static_one(node, shapes):
    model = parsed(
        f"g (float[?, ?, ?] x) => (float[] y) {{ y = {node} }}", w=floats(2, 3, 3), shape=[2, 3, 3]
    )
    agree(model, *([floats(*shape)] for shape in shapes), target="reference")


def test_sizes_that_are_one_only_together_need_no_branch():
    model = parsed(
        """g (float[n] x) => (float[] y) {
            length = Shape(x)
            positions = Slice(table, zero, length)
            y = Add(x, positions)
        }""",
        table=floats(8),
        zero=[0],
    )
    assert "scf.if" not in ops_of(model)
    module = agree(model, [floats(1)], [floats(8)], target="reference")
    with pytest.raises(tilewright.Error, match="neither equal nor 1"):
        module.main(floats(9))


def test_sizes_that_depend_on_data():
    model = parsed(
        """g (float[n] x, int64 step) => (float[] y, int64[] r) {
            positive = Greater(x, zero)
            places = NonZero(positive)
            again = NonZero(positive)
            left = Gather(x, places)
            right = Gather(x, again)
            y = Mul(left, right)
            count = Size(y)
            r = Range(step, count, step)
        }""",
        zero=np.float32(0),
    )
    assert "scf.if" not in ops_of(model)
    agree(model, [floats(40), np.array(3)], [-np.ones(3, np.float32), np.array(-2)], [floats(0), np.array(1)])


def test_local_functions_take_attributes_and_optional_inputs():
    model = parsed(
        """g (float[n] x, float top) => (float[] y) {
            a = local.Outer<slope = 0.5>(x, top)
            y = local.Outer(a)
        }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Outer<slope: float = 0.25>(x, top) => (y) {
            a = local.Inner<factor: float = @slope>(x)
            y = Clip(a, , top)
        }
        <domain: "local", opset_import: ["" : 18]>
        Inner<factor>(x) => (y) { y = LeakyRelu<alpha: float = @factor>(x) }"""
    )
    x = np.float32([-8, 0.5, 3])
    assert tilewright.compile(model).main(x, np.array(1, np.float32)).tolist() == [-1, 0.5, 1]


def test_a_branch_sees_outer_values_and_may_change_sizes():
    model = parsed(
        """g (bool c, float[n] x) => (float[] y) {
            y = If(c) <
                then_branch = a () => (float[] twice) { twice = Concat<axis = 0>(x, x) },
                else_branch = b () => (float[] fixed) { fixed = Identity(w) }>
        }""",
        w=floats(3),
    )
    agree(model, [np.array(True), floats(4)], [np.array(False), floats(4)])


def test_a_branch_that_cannot_run_fails_only_when_taken():
    model = parsed(
        """g (bool c, float[2] x) => (float[] y) {
            y = If(c) <
                then_branch = a () => (float[] sum) { sum = Add(x, w) },
                else_branch = b () => (float[] same) { same = Neg(x) }>
        }""",
        w=floats(3),
    )
    main = tilewright.compile(model).main
    assert main(np.array(False), np.float32([1, 2])).tolist() == [-1, -2]
    with pytest.raises(tilewright.Error, match="node 'sum'"):
        main(np.array(True), floats(2))


@pytest.mark.parametrize("goes_on", ["Identity(c)", "Less(total, limit)"], ids=["counted", "conditional"])
def test_a_loop_grows_a_value_and_collects_another(goes_on):
    model = parsed(
        f"""g (int64 times, bool start, float[n, 2] x) => (float[] grown, float[] sums) {{
            grown, sums = Loop(times, start, x) <body = b (int64 i, bool c, float[?, 2] old) => (bool d, float[?, 2] new, float[2] sum) {{
                number = Cast<to = 1>(i)
                row = Add(x, number)
                new = Concat<axis = 0>(old, row)
                sum = ReduceSum<keepdims = 0>(new, first)
                total = ReduceSum<keepdims = 0>(sum)
                d = {goes_on}
            }}>
        }}""",
        first=[0],
        limit=np.float32(50),
    )
    calls = [(1, True), (9, True), (0, True), (3, False)]
    agree(model, *([np.array(times), np.array(start), floats(2, 2)] for times, start in calls))


def test_a_loop_collects_pieces_whose_size_only_its_body_knows():
    model = parsed(
        """g (int64 times, int64[n] x) => (int64[] y) {
            y = Loop(times, "") <body = b (int64 i, bool c) => (bool d, int64[1, ?] piece) {
                d = Identity(c)
                places = NonZero(x)
                piece = Add(places, i)
            }>
        }"""
    )
    agree(model, [np.array(5), np.array([1, 0, 7, 1])])


def test_a_scan_along_other_axes_and_backwards():
    model = parsed(
        """g (float[b] start, float[b, n] x) => (float[] last, float[] y) {
            last, y = Scan(start, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[b] old, float[b] row) => (float[b] new, float[b] out) {
                    sum = Add(old, row)
                    new = Tanh(sum)
                    out = Neg(new)
                }>
        }"""
    )
    agree(model, [floats(3), floats(3, 6)])


def test_a_sequence_built_in_a_loop():
    model = parsed(
        """g (float[3, n] x) => (float[] y) {
            rows = SplitToSequence<keepdims = 0>(x)
            count = SequenceLength(rows)
            nothing = SequenceEmpty()
            all = Loop(count, yes, nothing) <body = b (int64 i, bool c, seq(float[?]) old) => (bool d, seq(float[?]) new) {
                d = Identity(c)
                row = SequenceAt(rows, i)
                new = SequenceInsert(old, row, front)
            }>
            y = ConcatFromSequence<axis = 1, new_axis = 1>(all)
        }""",
        yes=True,
        front=0,
    )
    agree(model, [floats(3, 4)], target="reference")


def test_a_list_of_dynamic_length_as_pytorch_scripts_it():
    model = parsed(
        """g (float[n, m] x) => (float[] y) {
            rows = SplitToSequence<keepdims = 0>(x)
            count = SequenceLength(rows)
            nothing = SequenceEmpty()
            all = Loop(count, yes, nothing) <body = b (int64 i, bool c, seq(float[?]) old) => (bool d, seq(float[?]) new) {
                d = Identity(c)
                back = Sub(last, i)
                row = SequenceAt(rows, back)
                new = SequenceInsert(old, row)
            }>
            y = ConcatFromSequence<axis = 0>(all)
        }""",
        yes=True,
        last=-1,
    )
    agree(model, [floats(3, 4)], [floats(1, 2)])


def test_random_draws_have_their_distributions_and_are_fresh():
    model = parsed(
        """g (float[n] x, float[1, 3] logits) => (float[] a, float[] b, float[] u, float[] coin, int32[] die) {
            a = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
            b = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
            u = RandomUniformLike<low = 2.0, high = 3.0, seed = 5.0>(x)
            coin = Bernoulli(x)
            die = Multinomial<sample_size = 20000>(logits)
        }"""
    )
    main, inputs = (
        tilewright.compile(model).main,
        [np.full(20000, 0.2, np.float32), np.log(np.float32([[1, 3, 6]]))],
    )
    a, b, u, coin, die = main(*inputs)
    figures = [a.mean(), a.std(), np.mean(abs(a - 1) < 2), u.min(), u.mean(), u.max(), coin.mean()]
    np.testing.assert_allclose(figures, [1, 2, 0.683, 2, 2.5, 3, 0.2], atol=0.04)
    np.testing.assert_allclose(np.bincount(die[0]) / 20000, [0.1, 0.3, 0.6], atol=0.02)
    assert all(abs(np.corrcoef(a, other)[0, 1]) < 0.04 for other in (b, u, np.roll(a, 1), main(*inputs)[0]))


@pytest.mark.parametrize("target", ["cpu", "vmvx", "reference"])
def test_only_a_seeded_draw_repeats_in_another_load(target, tmp_path):
    model = parsed(
        """g () => (float[] seeded, float[] free, float[] rows) <int64 count = {2}> {
            seeded = RandomNormal<shape = [8], seed = 3.0>()
            free = RandomNormal<shape = [8]>()
            rows = Loop(count, "") <body = each (int64 i, bool go) => (bool on, float[8] row) {
                on = Identity(go)
                row = RandomUniform<shape = [8]>()
            }>
        }"""
    )
    tilewright.compile(model, target=target).save(tmp_path / "m.twm")
    first, second = (tilewright.load(tmp_path / "m.twm").main() for _ in range(2))
    assert [np.array_equal(*pair) for pair in zip(first, second)] == [True, False, False]
    assert not np.array_equal(*first[2])


@pytest.mark.parametrize(
    ("type", "code", "factor"), [("int32", 6, 1103515245), ("int64", 7, 6364136223846793005)]
)
def test_arithmetic_on_a_size_wraps(type, code, factor):
    model = parsed(
        f"""g (int8[n] x) => ({type}[] bucket, bool[] is_negative, int64[] wide, {type}[] power, {type}[] size)
            <{type} factor = {{{factor}}}, {type} buckets = {{1000}}, {type} zero = {{0}}> {{
            shape = Shape(x)
            n = Cast<to = {code}>(shape)
            product = Mul(n, factor)
            bucket = Mod(product, buckets)
            is_negative = Less(product, zero)
            wide = Cast<to = 7>(product)
            square = Mul(n, n)
            fourth = Mul(square, square)
            power = Div(fourth, buckets)
            positive = Abs(product)
            size = Max(positive, square)
        }}"""
    )
    agree(model, *([np.zeros(n, np.int8)] for n in (0, 2, 5, 7, 100_003)), tolerance=0)


def test_a_dynamic_zero_in_a_shape_copies_the_size():
    model = parsed(
        """g (float[2, 3] x, float[n] other) => (float[] y, float[] z) <int64[1] rest = {-1}> {
            size = Shape(other)
            shape = Concat<axis = 0>(size, rest)
            reshaped = Reshape(x, shape)
            y = Relu(reshaped)
            backwards = Concat<axis = 0>(rest, size)
            z = Reshape(x, backwards)
        }"""
    )
    agree(model, *([floats(2, 3), floats(n)] for n in (0, 1, 6)))


def test_an_empty_reshape_is_right_or_refused():
    text = """g (float[n, 4] x) => (float[] {}) <int64[1] rest = {{-1}}> {{
        size = Shape<end = 1>(x)
        shape = Concat<axis = 0>(rest, size)
        y = Reshape(x, shape)
        z = Relu(y)
    }}"""
    agree(parsed(text.format("y")), [floats(0, 4)], [floats(3, 4)])
    with pytest.raises(tilewright.Error, match="set allowzero"):
        agree(parsed(text.format("z")), [floats(3, 4)]).main(floats(0, 4))


def test_an_index_out_of_range_names_its_node():
    model = parsed('g (int64[n] i) => (float[] y) { ["embed/Gather"] y = Gather(w, i) }', w=floats(5, 2))
    module = agree(model, [integers(-5, 5, 9)])
    with pytest.raises(
        tilewright.Error, match=r"node 'embed/Gather' \(Gather, opset 18\): error: .*out of bounds"
    ):
        module.main(np.array([5]))


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        (
            "com.microsoft.Tokenizer(x)",
            18,
            r"node 'y' \(com.microsoft.Tokenizer, opset 1\): error: the op is not supported",
        ),
        ("Gelu(x)", 18, "opset 18.*Gelu is not an op of this opset"),
        ("Relu(x)", 99, "opsets after"),
        ("Add<broadcast = 1>(x, x)", 6, "the attribute broadcast is not supported"),
        ("com.microsoft.QuickGelu<beta = 1.0>(x)", 18, "the attribute beta is not supported"),
        ("com.microsoft.QuickGelu(x, x)", 18, "input 2 is not supported"),
        ("Relu(x, x)", 18, "the node is not valid"),
        ("Relu(z)", 18, "nothing defines 'z'"),
        ("Relu(y)", 18, "nothing defines 'y'"),
        ("Add(x, i)", 18, "the input B is int64, but must be float32"),
        ("Softmax<axis = 2>(x)", 18, "there is no axis 2"),
        ("DepthToSpace<blocksize = 2>(x)", 18, r"cannot take \(float32\[2, 3\]\)"),
        ("Reshape(x, i)", 18, "is not known until the model runs"),
        ("Cast<to = 8>(x)", 18, "string tensors are not supported"),
    ],
)
def test_refusals(node, opset, message, tmp_path):
    model = parsed(f"g (float[2, 3] x, int64[n] i) => (float[] y) {{ y = {node} }}", opset)
    with pytest.raises(tilewright.Error, match=message):
        tilewright.compile(model).save(tmp_path / "m.twm")


@pytest.mark.parametrize(
    ("graph", "x", "expected"),
    [
        ("(bool[2] x) => (uint8[2] y) { y = BitCast<to=2>(x) }", np.array([True, False]), [1, 0]),
        (
            "(float16[2] x) => (float16[1] y) { sum = ReduceSum(x) y = Log(sum) }",
            np.float16([1, 1e-4]),
            [1e-4],
        ),
        ('(float[1] x) => (float[1] y) { y = Gelu<approximate="tanh">(x) }', np.float32([-6]), [-8.4396e-11]),
    ],
    ids=["the byte of a boolean", "the log of a half sum", "the tail of Gelu"],
)
def test_small_results_are_kept(graph, x, expected):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 26]> f {graph}')
    np.testing.assert_allclose(tilewright.compile(model).main(x), expected, rtol=1e-3)


def test_a_rounding_constant_does_not_join_the_bias_of_a_scaled_product():
    model = parsed(
        """g (float[40, 8] x) => (float[] y) <float scale = {3}, float big = {12582912}> {
            product = Gemm(x, w, bias)
            scaled = Mul(product, scale)
            raised = Add(scaled, big)
            y = Sub(raised, big)
        }""",
        w=np.float32(np.sin(np.arange(16).reshape(8, 2))),
        bias=np.float32([0.45, -0.15]),
    )
    agree(model, [np.float32(np.cos(np.arange(320).reshape(40, 8)))], tolerance=0)


def test_an_error_lists_every_unsupported_op():
    model = parsed("""
        g (float[2] x, bool c) => (y) {
            a = com.microsoft.First(x)
            unused = com.microsoft.Unused(x)
            b = If(c) <then_branch = t () => (p) { p = com.microsoft.InBranch(a) },
                       else_branch = e () => (q) { q = Mish(a) }>
            y = local.F(b)
        }
        <domain: "local", opset_import: ["com.microsoft" : 1]>
        F (x) => (y) { y = com.microsoft.InFunction(x) }""")
    listed = r"First.* not supported; nor are com.microsoft.InBranch, com.microsoft.InFunction, which"
    with pytest.raises(tilewright.Error, match=listed):
        tilewright.compile(model)
