"""Small models through torch.compile, against PyTorch's eager mode."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tilewright


def compiled(model, options=(), **settings):
    options = {"fallback": False, **dict(options)}
    return torch.compile(model, backend="tilewright", fullgraph=True, options=options, **settings)


def check(model, *inputs, **settings):
    assert_close(
        compiled(model, **settings)(*inputs), model(*inputs), rtol=1e-4, atol=1e-4, check_stride=True
    )


def convolutions():
    norm = nn.BatchNorm2d(8)
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), norm, nn.ReLU(), nn.MaxPool2d(2)).eval()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.projection = nn.Embedding(50, 16), nn.Linear(16, 48)
        self.register_buffer("positions", torch.randn(64, 16), persistent=False)

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.embedding(tokens) + self.positions[:length]
        query, key, value = self.projection(x).view(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4)
        y = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return y.transpose(1, 2).reshape(batch, length, 16)


def test_perceptron():
    check(nn.Sequential(nn.Linear(20, 33), nn.GELU(), nn.Linear(33, 5), nn.Softmax(-1)), torch.randn(7, 20))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolutions_keep_the_memory_format(layout):
    check(convolutions().to(memory_format=layout), torch.randn(2, 3, 10, 10).contiguous(memory_format=layout))


def test_batch_and_length_vary_without_recompiling(compilations):
    model = Attention()
    function = compiled(model, dynamic=True)
    for shape in [(3, 5), (2, 17), (9, 4), (6, 6)]:
        tokens = torch.randint(50, shape)
        assert_close(function(tokens), model(tokens), rtol=1e-4, atol=1e-4)
    assert compilations() == [(4, 4)]


@pytest.mark.parametrize(
    ("norm_first", "masks"),
    [
        (False, {}),
        (True, {"src_key_padding_mask": torch.arange(5) > torch.tensor([[2], [4]])}),
        (True, {"src_mask": nn.Transformer.generate_square_subsequent_mask(5)}),
    ],
)
def test_encoder_layer(norm_first, masks):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        8, 2, 12, activation=activation, batch_first=True, norm_first=norm_first
    )
    for weight in layer.eval().parameters():
        weight.normal_(std=0.5)
    check(lambda x: layer(x, **masks), torch.randn(2, 5, 8), options={"target": "reference"})


def test_multi_head_attention():
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    check(
        lambda x: (attention(x, x, x), attention(x, x, x, need_weights=False)[0]),
        torch.randn(2, 5, 8),
        options={"target": "reference"},
    )


def test_attention_with_shared_heads_and_a_row_that_is_all_masked():
    def attend(query, key, mask):
        return nn.functional.scaled_dot_product_attention(query, key, key, mask, scale=0.7, enable_gqa=True)

    mask = torch.ones(3, 5, dtype=torch.bool).tril(-1)
    check(
        attend,
        torch.randn(2, 3, 4, 8).transpose(1, 2),
        torch.randn(2, 2, 5, 8),
        mask,
        options={"target": "reference"},
    )


@pytest.mark.parametrize("bias", [False, True])
def test_lstm(bias):
    model = nn.LSTM(3, 4, bias=bias, bidirectional=True).eval()
    with torch._dynamo.config.patch(allow_rnn=True):
        check(model, torch.randn(3, 2, 3), options={"target": "reference"})


def test_dynamic_images():
    model = nn.Sequential(nn.GroupNorm(2, 4), nn.Upsample(scale_factor=2))
    check(model, torch.randn(3, 4, 5, 6), dynamic=True, options={"target": "reference"})


ON_DYNAMIC_SIZES = {
    "pad that keeps the shape": lambda x, _: nn.functional.pad(x, (1, -1, -2, 2), value=3.0),
    "reflection": lambda x, _: nn.functional.pad(x, (2, 1), "reflect"),
    "adaptive maximum": lambda x, _: nn.functional.adaptive_max_pool2d(x, (3, 4), return_indices=True),
    "distances": lambda x, _: torch.cdist(x, x + 1, p=1),
    "integer power, remainder": lambda x, rows: (rows**5, x.fmod(0.3)),
    "two indices": lambda x, rows: (x[rows, rows], x[:, rows, rows - 1], x[rows, :, rows[:, None]]),
    "masked scatter": lambda x, _: x.masked_scatter(x > 0, x * 3),
    "sum of sizes": lambda x, _: x * torch.sym_sum([*x.shape, 1]),
}


@pytest.mark.parametrize("function", ON_DYNAMIC_SIZES.values(), ids=ON_DYNAMIC_SIZES)
def test_dynamic_sizes(function):
    x, rows = torch.randn(3, 5, 7), torch.tensor([2, -1, 0, 1])
    assert_close(
        compiled(function, dynamic=True, options={"target": "reference"})(x, rows), function(x, rows)
    )


def test_a_stride_that_is_an_argument():
    def function(x, stride, order):
        return nn.functional.conv1d(x, x[:, :, :2], stride=stride).norm(order, -1)

    x, ours = torch.randn(3, 2, 9), compiled(function, dynamic=True)
    for settings in [(2, 3), (3, 3), (2, 4)]:
        assert_close(ours(x, *settings), function(x, *settings), rtol=1e-4, atol=1e-4)


def test_each_index_keeps_its_own_bounds():
    with pytest.raises(tilewright.Error):
        compiled(lambda x, i: x[i * 0, i], dynamic=True)(torch.ones(3, 4), torch.tensor([0, 4]))


def test_gated_recurrent_unit():
    with torch._dynamo.config.patch(allow_rnn=True):
        check(nn.GRU(3, 4).eval(), torch.randn(2, 2, 3))


def test_token_out_of_range_is_an_error():
    with pytest.raises(tilewright.Error):
        compiled(nn.Embedding(5, 4))(torch.tensor([1, 5]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.uint8, torch.int64])
def test_element_types(dtype):
    x = torch.arange(120, 132).to(dtype)
    check(lambda x: (x + x, x > 125), x)


def test_views_constants_and_empty_tensors():
    x = torch.randn(6, 8)
    check(
        lambda a, b, c, empty: (a + 1, b * c, a[1:], None, 3, empty + 1),
        x.T,
        x[:, ::2],
        x[:1, :4].expand(6, 4),
        x[:0],
    )


def test_integer_arguments_and_results():
    function = compiled(lambda x, n: (x * n, x.shape[0] + n), dynamic=True)
    for size, n in [(3, 7), (5, 11)]:
        assert_close(function(torch.ones(size), n), (torch.full([size], float(n)), size + n))


def test_a_model_may_update_its_buffers():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(x) * 2

    model = Total()
    function = compiled(model)
    assert [function(torch.ones(3))[0].item() for _ in range(3)] == [2, 4, 6]
    assert model.total.tolist() == [3, 3, 3]


def test_inputs_are_left_as_they_were():
    x = torch.ones(4)
    first = compiled(lambda x: x + 1)(x)
    assert x.resize_(100)[:4].tolist() == [1] * 4
    assert first.tolist() == [2] * 4


def test_unknown_option_is_named():
    with pytest.raises(Exception, match="unknown option 'thread'"):
        compiled(lambda x: x + 1, options={"thread": 1})(torch.ones(2))
