"""The workloads in JAX. Usage: with_jax.py WORKLOAD..."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from common import Step, Workloads, labels, normal, report
from jax import Array

# Arrays in nested lists and tuples.
Tree = Any


def loss(logits: Array, targets: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()


def train(model: Callable[[Tree, Array], Array], params: Tree, *batch: Tree) -> Step:
    optimizer = optax.adamw(1e-4)
    params, (x, y) = jax.device_put((params, batch))
    state = [params, optimizer.init(params)]

    def update(params: Tree, moments: Tree, x: Array, y: Array) -> Tree:
        gradients = jax.grad(lambda params: loss(model(params, x), y))(params)
        updates, moments = optimizer.update(gradients, moments, params)
        return optax.apply_updates(params, updates), moments

    compiled = jax.jit(update, donate_argnums=(0, 1))

    def step() -> None:
        state[:] = jax.block_until_ready(compiled(*state, x, y))

    return step


def both_ways(function: Callable[..., Array], *shapes: tuple[int, ...]) -> Step:
    inputs = [jnp.asarray(normal(*shape)) for shape in shapes]
    output_gradient = jnp.ones(()) * normal(1, *jax.eval_shape(function, *inputs).shape)[0]

    def run(inputs: list[Array], output_gradient: Array) -> Tree:
        output, backward = jax.vjp(function, *inputs)
        return output, backward(output_gradient)

    compiled = jax.jit(run)
    return lambda: jax.block_until_ready(compiled(inputs, output_gradient))


def dense(inputs: int, outputs: int) -> Tree:
    return normal(inputs, outputs, scale=inputs**-0.5), normal(outputs, scale=0.01)


def filters(inputs: int, outputs: int) -> Tree:
    return normal(3, 3, inputs, outputs, scale=(9 * inputs) ** -0.5), normal(outputs, scale=0.01)


def linear(params: Tree, x: Array) -> Array:
    return x @ params[0] + params[1]


def layer_norm(params: Tree, x: Array) -> Array:
    return jax.nn.standardize(x) * params[0] + params[1]


def rms_norm(x: Array, gain: Array) -> Array:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain


def attend(q: Array, k: Array, v: Array) -> Array:
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k) * q.shape[-1] ** -0.5
    return jax.nn.softmax(jnp.where(jnp.tri(q.shape[2], dtype=bool), scores, -jnp.inf)) @ v


def mlp(params: Tree, x: Array) -> Array:
    for layer in params[:-1]:
        x = jax.nn.relu(linear(layer, x))
    return linear(params[-1], x)


def cnn(params: Tree, x: Array) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    for weight, bias in params[:2]:
        x = jax.lax.conv_general_dilated(x, weight, (1, 1), "SAME", dimension_numbers=layout)
        batch, side, _, channels = x.shape
        x = jax.nn.relu(x + bias).reshape(batch, side // 2, 2, side // 2, 2, channels).max((2, 4))
    return mlp(params[2:], x.reshape(len(x), -1))


def gpt(params: Tree, ids: Array) -> Array:
    tokens, places, blocks, norm, head = params
    x = tokens[ids] + places
    for before_attention, qkv, project, before_mlp, up, down in blocks:
        heads = linear(qkv, layer_norm(before_attention, x)).reshape(8, 128, 3, 4, 64)
        seen = attend(*heads.transpose(2, 0, 3, 1, 4))
        x = x + linear(project, seen.transpose(0, 2, 1, 3).reshape(x.shape))
        x = x + linear(down, jax.nn.gelu(linear(up, layer_norm(before_mlp, x))))
    return linear(head, layer_norm(norm, x))


def gpt_params() -> Tree:
    def norm() -> Tree:
        return jnp.ones(256), jnp.zeros(256)

    def block() -> Tree:
        return norm(), dense(256, 768), dense(256, 256), norm(), dense(256, 1024), dense(1024, 256)

    blocks = [block() for _ in range(4)]
    return normal(256, 256), normal(128, 256, scale=0.02), blocks, norm(), dense(256, 256)


def lstm(params: Tree, x: Array) -> Array:
    def cell(carry: Tree, gates: Array) -> Tree:
        i, f, g, o = jnp.split(gates + linear(params[1], carry[0]), 4, -1)
        c = jax.nn.sigmoid(f) * carry[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    start = (jnp.zeros((32, 256)),) * 2
    return linear(params[2], jax.lax.scan(cell, start, linear(params[0], x))[1])


def xent() -> Step:
    targets = jnp.asarray(labels(8192, 2048))
    return both_ways(lambda logits: loss(logits, targets), (2048, 8192))


def matmul() -> Step:
    a, b = jnp.asarray(normal(1024, 1024)), jnp.asarray(normal(1024, 1024))
    product = jax.jit(jnp.matmul)
    return lambda: product(a, b).block_until_ready()


WORKLOADS: Workloads = {
    "tiny": lambda: train(mlp, [dense(64, 64), dense(64, 10)], normal(32, 64), labels(10, 32)),
    "mlp": lambda: train(
        mlp,
        [dense(784, 1024), dense(1024, 1024), dense(1024, 10)],
        normal(256, 784),
        labels(10, 256),
    ),
    "cnn": lambda: train(
        cnn,
        [filters(1, 32), filters(32, 64), dense(3136, 128), dense(128, 10)],
        normal(64, 28, 28, 1),
        labels(10, 64),
    ),
    "gpt": lambda: train(gpt, gpt_params(), labels(256, 8, 128), labels(256, 8, 128)),
    "lstm": lambda: train(
        lstm,
        [dense(128, 1024), dense(256, 1024), dense(256, 10)],
        normal(128, 32, 128),
        labels(10, 128, 32),
    ),
    "rmsnorm": lambda: both_ways(rms_norm, (4096, 1024), (1024,)),
    "swiglu": lambda: both_ways(lambda a, b: jax.nn.silu(a) * b, (4096, 2048), (4096, 2048)),
    "xent": xent,
    "attention": lambda: both_ways(attend, *[(2, 8, 1024, 64)] * 3),
    "matmul": matmul,
}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        report(name, WORKLOADS[name]())
