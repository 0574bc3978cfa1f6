"""Five JAX functions. Their weights are arguments, as JAX programs usually have them."""

import jax
import jax.numpy as jnp
from harness.cases import JAX_SHAPES
from jax import lax


def attention(x, query, key, value, output):
    """A causal self-attention block of 8 heads, with its layer norm and residual."""
    normal = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    q, k, v = ((normal @ weights / 4).reshape(*x.shape[:2], 8, -1) for weights in (query, key, value))
    scores = jnp.einsum("bmhd,bnhd->bhmn", q, k) / q.shape[-1] ** 0.5
    weights = jax.nn.softmax(jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -jnp.inf))
    return x + jnp.einsum("bhmn,bnhd->bmhd", weights, v).reshape(x.shape) @ output


def convolutions(x, *kernels):
    """3x3 convolutions with ReLU, a max pool after every second, and a mean over the image."""
    for number, kernel in enumerate(kernels):
        x = jax.nn.relu(
            lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        )
        if number % 2:
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return x.mean((1, 2))


def gradient(x, targets, *weights):
    """Of a perceptron's cross-entropy, with respect to all its weights."""

    def loss(weights):
        hidden = x
        for layer in weights[:-1]:
            hidden = jax.nn.gelu(hidden @ layer / 4)
        return -(jax.nn.log_softmax(hidden @ weights[-1]) * targets).sum(-1).mean()

    return jax.grad(loss)(weights)


def recurrence(inputs, input_weights, state_weights):
    """A GRU over a sequence, by `scan`."""

    def step(state, x):
        (a, b, c), (d, e, f) = (jnp.split(y / 4, 3, -1) for y in (x @ input_weights, state @ state_weights))
        keep = jax.nn.sigmoid(a + d)
        state = keep * state + (1 - keep) * jnp.tanh(c + jax.nn.sigmoid(b + e) * f)
        return state, state

    return lax.scan(step, jnp.zeros((inputs.shape[1], state_weights.shape[0])), inputs)[1]


def all_pairs(positions, masses):
    """The acceleration of each body under the gravity of all."""
    apart = positions[None] - positions[:, None]
    pull = masses * lax.rsqrt((apart * apart).sum(-1) + 0.01) ** 3
    return (apart * pull[..., None]).sum(1)


FUNCTIONS = {name: globals()[name] for name in JAX_SHAPES}
