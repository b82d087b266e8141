"""The backward pass, through autograd, against float64 autograd on the unquantized inputs."""

import gradients
from harness import tensors


def test_grouped_heads():
    gradients.check(tensors(300, heads=2, kv_heads=1), causal=True)
