"""The comparison of a backward pass with float64 autograd. Tensors are BHSD."""

import torch

import harness
import reference

#: Relative L2 errors against unquantized attention on normal inputs, by the type of dO.
GATES = {harness.E4M3: 0.08, harness.E5M2: 0.11}
#: Against the dequantized operands: the rounding of P or dS, and the forward pass's error.
KERNEL_GATE = 0.04
NAMES = ("dq", "dk", "dv", "dsinks")


def output_grad(q, v, seed=7):
    return harness.random(*q.shape[:3], v.shape[3], seed=seed).to(q.dtype)


def _differentiate(attend, inputs, grad_out, options):
    leaves = [x.detach().requires_grad_() for x in inputs]
    if len(leaves) > 3:
        options = {**options, "sinks": leaves[3]}
    out = attend(*leaves[:3], **options)
    return torch.autograd.grad(out, leaves, grad_out.to(out.dtype))


def expected(qkv, grad_out, sinks=None, **options):
    """Of Q, K and V, and of the sinks if there are any."""
    inputs = [x.double() for x in (*qkv, sinks) if x is not None]
    return _differentiate(
        lambda *x, **y: reference.attention(*x, **y).out, inputs, grad_out, options
    )


def actual(qkv, grad_out, sinks=None, **options):
    inputs = [x for x in (*qkv, sinks) if x is not None]
    return _differentiate(harness.attention, inputs, grad_out, options)


def assert_close(results, references, gate=GATES[harness.E4M3]):
    """Tokens without any gradient must be exact. Returns the errors."""
    errors = {}
    for name, x, y in zip(NAMES, results, references, strict=False):
        assert x.shape == y.shape
        if name == "dv":
            assert (x[(y == 0).all(-1)] == 0).all(), "an unused key has a gradient"
        errors[name] = round(reference.relative_error(x, y), 4)
    summary = ", ".join(f"{name} {error:.2%}" for name, error in errors.items())
    assert all(error <= gate for error in errors.values()), f"{summary}; the gate is {gate:.1%}"
    return errors


def check(qkv, grad_out=None, recipe="auto", grad_dtype=harness.E4M3, gate=None, **options):
    grad_out = output_grad(qkv[0], qkv[2]) if grad_out is None else grad_out
    results = actual(qkv, grad_out, recipe=recipe, grad_dtype=grad_dtype, **options)
    assert [x.dtype for x in results[:3]] == [x.dtype for x in qkv]
    return assert_close(results, expected(qkv, grad_out, **options), gate or GATES[grad_dtype])
