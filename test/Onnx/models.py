"""Builds ONNX models, and evaluates them with ONNX's own reference."""

import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

OPT = Path(__file__).parents[2] / "build/bin/fp8attn-opt"
E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def integers(*values):
    return np.array(values, np.int64)


class Builder:
    """``b.Op(...)`` adds a node. Arrays become initializers, and numbers have type `dtype`."""

    def __init__(self, opset=21, dtype=np.float32, seed=0):
        self.opset, self.dtype, self.random = opset, dtype, np.random.default_rng(seed)
        self.graph, self.feeds = onnx.GraphProto(name="test"), {}

    def input(self, name, value, dims=None):
        """`value` is an array, or the shape of a normal one. `dims` names the dynamic axes."""
        if not isinstance(value, np.ndarray):
            value = self.random.standard_normal(value).astype(self.dtype)
        shape = [(dims or {}).get(axis, size) for axis, size in enumerate(value.shape)]
        self.graph.input.append(helper.make_tensor_value_info(name, code(value.dtype), shape))
        self.feeds[name] = value
        return name

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = value if isinstance(value, np.ndarray | np.generic) else np.array(value, self.dtype)
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def __getattr__(self, op):
        def add(*inputs, results=1, name=None, **attributes):
            name = name or f"{op}{len(self.graph.node)}"
            outputs = [f"{name}:{n}" for n in range(results)]
            attributes.setdefault("domain", "trt" if op.startswith("TRT_") else None)
            inputs = list(map(self.constant, inputs))
            self.graph.node.append(helper.make_node(op, inputs, outputs, name, **attributes))
            return outputs if results > 1 else outputs[0]

        return add

    def cast(self, x, dtype):
        return self.Cast(x, to=code(dtype))

    def size(self, x, axis):
        return self.Gather(self.Shape(x), integers(axis))

    def reshape(self, x, *sizes):
        parts = [integers(n) if isinstance(n, int) else n for n in sizes]
        return self.Reshape(x, self.Concat(*parts, axis=0))

    def positions(self, size):
        return self.Range(np.int64(0), self.Squeeze(size, integers(0)), np.int64(1))

    def rounded(self, x, scale=2**-6, fp8=E4M3, **axis):
        scale = np.asarray(scale, self.dtype)
        zero = np.zeros(scale.shape, fp8)
        codes = self.QuantizeLinear(x, scale, zero, **axis)
        return self.DequantizeLinear(codes, scale, zero, **axis)

    def trt_rounded(self, x, scale=2**-6):
        return self.TRT_FP8DequantizeLinear(self.TRT_FP8QuantizeLinear(x, scale), scale)

    def operands(self, shape=(1, 2, 40, 64), quantize=True, dims=None):
        qkv = [self.input(name, shape, dims) for name in "qkv"]
        return list(map(self.rounded, qkv)) if quantize else qkv

    def scores(self, q, k, scale=0.125):
        return self.Mul(self.MatMul(q, self.Transpose(k, perm=[0, 1, 3, 2])), scale)

    def attention(self, q, k, v):
        return self.MatMul(self.Softmax(self.scores(q, k), axis=-1), v)

    def model(self, *outputs):
        """The outputs are named "out0" and so on."""
        graph = onnx.GraphProto()
        graph.CopyFrom(self.graph)
        for number, x in enumerate(outputs):
            graph.node.append(helper.make_node("Identity", [x], [f"out{number}"]))
            graph.output.append(
                helper.make_tensor_value_info(f"out{number}", code(self.dtype), None)
            )
        domains = sorted({node.domain for node in graph.node} - {""})
        opsets = [helper.make_opsetid(*x) for x in [("", self.opset), *((d, 1) for d in domains)]]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11)

    def save(self, path, *outputs, **options):
        onnx.save(self.model(*outputs), path, **options)
        return path


def layers(count, length=24, width=128, dtype=np.float32):
    """A stack of layers with two heads each. Returns the builder and the output."""
    b = Builder(dtype=dtype)
    x = b.input("x", (1, length, width), {0: "batch", 1: "length"})
    for _ in range(count):
        weights = (b.random.standard_normal((width, 3 * width)) / width**0.5).astype(dtype)
        packed = b.MatMul(b.LayerNormalization(x, np.ones(width, dtype)), weights)
        heads = b.Transpose(b.Reshape(packed, integers(0, 0, 6, -1)), perm=[0, 2, 1, 3])
        q, k, v = map(b.rounded, b.Split(heads, axis=1, num_outputs=3, results=3))
        scores = b.scores(q, k)
        keep = b.Trilu(b.Expand(np.bool_(True), b.Shape(scores)), upper=0)
        y = b.MatMul(b.Softmax(b.Where(keep, scores, -np.inf), axis=-1), v)
        x = b.Add(x, b.Reshape(b.Transpose(y, perm=[0, 2, 1, 3]), integers(0, 0, -1)))
    return b, x


def _to_e4m3(x):
    return np.clip(x, -448, 448).astype(E4M3).view(np.uint8)


class TRT_FP8QuantizeLinear(OpRun):
    op_domain = "trt"

    def _run(self, x, scale):
        return (_to_e4m3(x.astype("f4") / scale.astype("f4")),)


class TRT_FP8DequantizeLinear(OpRun):
    op_domain = "trt"

    def _run(self, codes, scale):
        return ((codes.view(E4M3).astype("f4") * scale.astype("f4")).astype(scale.dtype),)


def _spread(exponents, like, axis):
    return (2.0 ** (exponents - 127.0)).take(np.arange(like.shape[axis]) // 32, axis).astype("f4")


class TRT_MXFP8DynamicQuantize(OpRun):
    op_domain = "trt"

    def _run(self, x, axis, block_size):
        x = x.astype("f4")
        amax = np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[axis], block_size), axis)
        exponents = (np.ceil(np.log2((amax / 448).astype("f8"))) + 127).astype(np.uint8)
        return _to_e4m3(x / _spread(exponents, x, axis)), exponents


class TRT_MXFP8DequantizeLinear(OpRun):
    op_domain = "trt"

    def _run(self, codes, exponents, axis, block_size, output_dtype):
        x = codes.view(E4M3).astype("f4") * _spread(exponents, codes, axis)
        return (x.astype(helper.tensor_dtype_to_np_dtype(output_dtype)),)


class FusedAttention(OpRun):
    """A fused node, on the compiler's float64 evaluator, which does not round the probabilities."""

    op_domain = "fp8attn"

    def _run(self, *arrays, function, output_perm=None, **permutations):
        signature, body = function.split("\n", 1)
        *arguments, (_, result, dtype) = re.findall(
            r"(%\w+|->):? (tensor<(?:[?\d]+x)*(\w+)>)", signature
        )
        arrays = [
            x.transpose(permutations.get(f"{name[1:]}_perm", range(x.ndim)))
            for (name, _, _), x in zip(arguments, arrays, strict=True)
        ]
        lines = [f"func.func @f() -> {result} {{"]
        for (name, dynamic, element), x in zip(arguments, arrays, strict=True):
            static = f"tensor<{''.join(f'{n}x' for n in x.shape)}{element}>"
            data = str(x.tolist()).lower() if x.dtype == bool else f'"0x{x.tobytes().hex()}"'
            lines.append(f"{name}.static = arith.constant dense<{data}> : {static}")
            lines.append(f"{name} = tensor.cast {name}.static : {static} to {dynamic}")
        passes = ["--attn-insert-quantizers", "--attn-fuse=require-fused", "--attn-evaluate"]
        printed = subprocess.check_output(
            [OPT, *passes, "--mlir-print-elementsattrs-with-hex-if-larger=0"],
            input="\n".join([*lines, body]),
            text=True,
        )
        shape = *arrays[0].shape[:3], int(result.split("x")[3])
        numpy_type = {"f32": np.float32, "f16": np.float16, "bf16": BF16}[dtype]
        if data := re.search(r'dense<"0x(\w+)">', printed):
            output = np.frombuffer(bytes.fromhex(data[1]), numpy_type).reshape(shape)
        else:
            output = np.full(shape, float(re.search(r"dense<(.*?)>", printed)[1]), numpy_type)
        return (output.transpose(np.argsort(output_perm or range(4))),)


def evaluate(model, feeds):
    """The outputs, by name. `model` may be a path."""
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    evaluator = ReferenceEvaluator(model, new_ops=_OPS)
    with np.errstate(all="ignore"):
        return dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))


_OPS = [x for x in OpRun.__subclasses__() if x.__module__ == __name__]


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    actual, expected = actual.astype("f8"), expected.astype("f8")
    return np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1)


def op_types(path):
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]
