"""JAX's side of the three smallest models, as a process that follows benchmarks/yardstick/jobs.py.

Usage: python -m benchmarks.stock.jax_models FAMILY SIZE training|inference
"""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

Weights = list[tuple[Array, Array]]
CLASSES = 10
OBSERVATIONS = 17
SIZES = ["small", "medium", "large"]
# The width and the rows of each size, as in models.cc.
SHAPES = {
    "lenet": [(6, 16), (16, 64), (40, 150)],
    "pinn": [(20, 256), (64, 2048), (150, 5000)],
    "policy": [(32, 16), (64, 64), (200, 1000)],
}


def dense(weights: Weights, x: Array, activation: Callable[[Array], Array] = jnp.tanh) -> Array:
    for weight, bias in weights[:-1]:
        x = activation(x @ weight + bias)
    return x @ weights[-1][0] + weights[-1][1]


def lenet(weights: Weights, x: Array) -> Array:
    for weight, bias in weights[:2]:
        x = jax.lax.conv_general_dilated(
            x, weight, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        x = jax.lax.reduce_window(
            jax.nn.relu(x + bias), -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
        )
    return dense(weights[2:], x.reshape(len(x), -1), jax.nn.relu)


def burgers_residual(weights: Weights, points: Array) -> Array:
    slopes = jax.grad(lambda at: dense(weights, at).sum())
    first, second = slopes(points), jax.grad(lambda at: slopes(at)[:, 0].sum())(points)
    return first[:, 1] + dense(weights, points)[:, 0] * first[:, 0] - 0.01 * second[:, 0]


def main() -> None:
    family, size, work = sys.argv[1:]
    width, rows = SHAPES[family][SIZES.index(size)]
    layers: dict[str, list[tuple[int, ...]]] = {
        "lenet": [
            (5, 5, 1, width),
            (5, 5, width, 2 * width),
            (32 * width, 8 * width),
            (8 * width, CLASSES),
        ],
        "pinn": [(2, width), *[(width, width)] * 3, (width, 1)],
        "policy": [(OBSERVATIONS, width), (width, width), (width, CLASSES)],
    }
    key = jax.random.key(0)
    weights = [
        (0.1 * jax.random.normal(key, shape), jnp.zeros(shape[-1])) for shape in layers[family]
    ]
    x = jax.random.normal(
        key, (rows, 28, 28, 1) if family == "lenet" else (rows, len(weights[0][0]))
    )
    labels = jax.random.randint(key, (rows,), 0, CLASSES)
    net = lenet if family == "lenet" else dense
    optimizer = optax.adamw(1e-3)

    def loss(weights: Weights, x: Array, labels: Array) -> Array:
        if family == "pinn":
            return jnp.square(burgers_residual(weights, x) - labels).mean()
        return optax.softmax_cross_entropy_with_integer_labels(net(weights, x), labels).mean()

    def train(weights: Weights, state: Any, x: Array, labels: Array) -> tuple[Weights, Any]:
        updates, state = optimizer.update(jax.grad(loss)(weights, x, labels), state, weights)
        return optax.apply_updates(weights, updates), state

    step, infer, state = (
        jax.jit(train, donate_argnums=(0, 1)),
        jax.jit(net),
        optimizer.init(weights),
    )
    print(sum(leaf.size for leaf in jax.tree.leaves(weights)), flush=True)
    for line in sys.stdin:
        for _ in range(int(line)):
            if work == "inference":
                infer(weights, x).block_until_ready()
            else:
                weights, state = step(weights, state, x, labels)
        jax.block_until_ready(weights)
        print(int(line), flush=True)


if __name__ == "__main__":
    main()
