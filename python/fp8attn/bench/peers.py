"""Other people's attention kernels, each bound to one problem."""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from fp8attn.bench.inputs import Tensors

E4M3 = torch.float8_e4m3fn
E4M3_MAX = 448.0

#: FlashAttention-3 FP8 of August 2026 on an H100 80GB HBM3 with normal inputs, timed by this
#: benchmark's method: TFLOP/s without a mask and causal, by head size and length.
RECORDED_FLASH_ATTENTION = {
    (64, 1024): (453, 304),
    (64, 4096): (609, 530),
    (64, 16384): (693, 647),
    (128, 1024): (745, 486),
    (128, 4096): (876, 800),
    (128, 16384): (925, 905),
    (256, 1024): (976, 663),
    (256, 4096): (1136, 1030),
    (256, 16384): (1156, 1147),
}


@dataclass(frozen=True)
class Fp8Inputs:
    """BSHD E4M3 q, k and v with one scale each."""

    data: Tensors
    scales: Tensors


@dataclass(frozen=True)
class Fp8Peer:
    """``run`` gives a BSHD tensor, which times ``out_scale`` is the attention."""

    run: Callable[[Fp8Inputs], torch.Tensor]
    out_scale: float = 1.0


def _quantize_flat(*tensors: torch.Tensor) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    scales = [x.abs().amax().float() / E4M3_MAX for x in tensors]
    return [(x.float() / s).to(E4M3) for x, s in zip(tensors, scales, strict=True)], scales


@functools.cache
def _compiled_quantizer() -> Callable[..., Any]:
    return torch.compile(_quantize_flat, dynamic=False)


def quantize(tensors: Tensors, compiled: bool) -> Fp8Inputs:
    """Per-tensor quantization by torch. Flat, so that one compilation serves the whole grid."""
    quantizer = _compiled_quantizer() if compiled else _quantize_flat
    data, scales = quantizer(*(x.view(-1) for x in tensors))
    q, k, v = (x8.view(x.shape) for x8, x in zip(data, tensors, strict=True))
    return Fp8Inputs((q, k, v), (scales[0], scales[1], scales[2]))


def flash_attention_module() -> ModuleType:
    """FlashAttention-3 as built from its source, or the forward-only ``fa3-fwd`` wheel of it."""
    if torch.cuda.get_device_capability() != (9, 0):
        # Its first launch on another card would end the process.
        raise RuntimeError("FlashAttention-3 has FP8 kernels only for Hopper")
    from_source = importlib.util.find_spec("flash_attn_interface")
    return importlib.import_module("flash_attn_interface" if from_source else "fa3_fwd_interface")


def flash_attention(shape: tuple[int, ...], causal: bool, out_amax: float) -> Fp8Peer:
    function = flash_attention_module().flash_attn_func

    def run(inputs: Fp8Inputs) -> torch.Tensor:
        q, k, v = (scale.expand(shape[0], shape[2]) for scale in inputs.scales)
        out: torch.Tensor = function(
            *inputs.data, causal=causal, q_descale=q, k_descale=k, v_descale=v
        )
        return out

    return Fp8Peer(run)


class _CudnnGraph:
    """A graph of FP8 BSHD tensors of one shape, and of float32 scalars."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.cudnn = cudnn = importlib.import_module("cudnn")
        self.f32, self.e4m3 = f32, e4m3 = cudnn.data_type.FLOAT, cudnn.data_type.FP8_E4M3
        self.handle = cudnn.create_handle()
        cudnn.set_stream(handle=self.handle, stream=torch.cuda.current_stream().cuda_stream)
        self.graph = cudnn.pygraph(
            io_data_type=e4m3, intermediate_data_type=f32, compute_data_type=f32, handle=self.handle
        )
        batch, length, heads, head_size = shape
        self.sizes = [batch, heads, length, head_size]
        self.strides = [length * heads * head_size, head_size, heads * head_size, 1]

    def inputs(self, data: Sequence[str], scalars: Sequence[str]) -> dict[str, Any]:
        tensor, unit = self.graph.tensor, [1, 1, 1, 1]
        ports = {name: tensor(self.sizes, self.strides, self.e4m3, name=name) for name in data}
        return ports | {name: tensor(unit, unit, self.f32, name=name) for name in scalars}

    def build(self, inputs: dict[str, Any], data: Sequence[Any], amaxes: Sequence[Any]) -> None:
        for x in data:
            x.set_output(True).set_dim(self.sizes).set_stride(self.strides).set_data_type(self.e4m3)
        for x in amaxes:
            x.set_output(True).set_dim([1] * 4).set_stride([1] * 4).set_data_type(self.f32)
        self.graph.validate()
        self.graph.build_operation_graph()
        self.graph.create_execution_plans([self.cudnn.heur_mode.A, self.cudnn.heur_mode.FALLBACK])
        self.graph.check_support()
        self.graph.build_plans()
        self.ports = [*inputs.values(), *data, *amaxes]
        self.amaxes = [torch.zeros(1, device="cuda") for _ in amaxes]
        size = max(1, self.graph.get_workspace_size())
        self.workspace = torch.empty(size, dtype=torch.uint8, device="cuda")

    def execute(self, *buffers: torch.Tensor) -> None:
        """Takes the inputs, and then the FP8 results."""
        bound = dict(zip(self.ports, (*buffers, *self.amaxes), strict=True))
        self.graph.execute(bound, self.workspace, handle=self.handle)


@functools.cache
def _cudnn_forward(shape: tuple[int, ...], causal: bool) -> _CudnnGraph:
    graph = _CudnnGraph(shape)
    scales = "descale_q", "descale_k", "descale_v", "descale_s", "scale_s", "scale_o"
    inputs = graph.inputs("qkv", scales)
    out, _, *amaxes = graph.graph.sdpa_fp8(
        **inputs, attn_scale=shape[3] ** -0.5, use_causal_mask=causal, generate_stats=False
    )
    graph.build(inputs, [out], amaxes)
    return graph


def cudnn(shape: tuple[int, ...], causal: bool, out_amax: float) -> Fp8Peer:
    """On Hopper cuDNN writes FP8 only, so it needs the output's range beforehand."""
    graph = _cudnn_forward(shape, causal)
    out_scale = out_amax / E4M3_MAX
    # It rounds unnormalised probabilities, which are at most 1.
    constants = [torch.tensor(x, device="cuda") for x in (1 / E4M3_MAX, E4M3_MAX, 1 / out_scale)]
    out = torch.empty(shape, dtype=E4M3, device="cuda")

    def run(inputs: Fp8Inputs) -> torch.Tensor:
        graph.execute(*inputs.data, *inputs.scales, *constants, out)
        return out

    return Fp8Peer(run, out_scale)


def cudnn_backward(
    tensors: Tensors, out: torch.Tensor, lse: torch.Tensor, grad_out: torch.Tensor, causal: bool
) -> tuple[Callable[[], list[torch.Tensor]], list[float]]:
    """A call that gives dQ, dK and dV, and their scales. A first run finds the delayed scales."""
    batch, length, heads, head_size = out.shape
    graph = _CudnnGraph(out.shape)
    names = "q", "k", "v", "o", "dO"
    delayed = "scale_dQ", "scale_dK", "scale_dV", "scale_dP", "descale_dP"
    inputs = graph.inputs(
        names, [*(f"descale_{n}" for n in names), "descale_s", "scale_s", *delayed]
    )
    rows = [batch, heads, length, 1], [heads * length, length, 1, 1]
    inputs["stats"] = graph.graph.tensor(*rows, graph.f32, name="stats")
    results = graph.graph.sdpa_fp8_backward(
        **inputs, attn_scale=head_size**-0.5, use_causal_mask=causal
    )
    graph.build(inputs, results[:3], results[3:])

    data, descales = _quantize_flat(*tensors, out, grad_out)
    scales = [torch.tensor(x, device="cuda") for x in (1 / E4M3_MAX, E4M3_MAX, *[1.0] * 5)]
    gradients = [torch.empty_like(x) for x in data[:3]]

    def run() -> list[torch.Tensor]:
        graph.execute(*data, *descales, *scales, lse, *gradients)
        return gradients

    # The amax of dS comes first, since the others depend on its rounding.
    for _ in range(2):
        run()
        for scale, amax in zip(scales[2:], graph.amaxes, strict=False):
            scale.copy_(E4M3_MAX / amax[0].clamp(min=1e-20))
        scales[-1].copy_(1 / scales[-2])
    return run, [1 / float(scale) for scale in scales[2:5]]


def torch_sdpa(tensors: Tensors, causal: bool) -> Callable[[], torch.Tensor]:
    """Torch's own choice of 16-bit kernel."""
    q, k, v = (x.transpose(1, 2) for x in tensors)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    return lambda: sdpa(q, k, v, is_causal=causal).transpose(1, 2)
