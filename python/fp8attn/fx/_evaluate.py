"""The graph's primitives, in torch. E8M0 is held as bytes, since a .pt2 has no such type."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from fp8attn._aten.translation import DTYPES
from fp8attn._graph import Dim, Symbol, Value, sizes

E8M0 = "f8E8M0FNU"
TORCH_TYPES: dict[str, torch.dtype] = {
    **{ours: getattr(torch, theirs) for theirs, ours in DTYPES.items()},
    E8M0: torch.uint8,
}

_MANTISSA_BITS, _LARGEST_E8M0 = 23, 254

_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in ("abs", "add", "div", "exp", "less", "less_equal")},
    **{name: getattr(torch, name) for name in ("log", "mul", "neg", "pow", "sqrt", "sub", "tanh")},
    "and": torch.logical_and,
    "ceil": torch.ceil,
    "equal": torch.eq,
    "floor": torch.floor,
    "max": torch.maximum,
    "min": torch.minimum,
    "not": torch.logical_not,
    "or": torch.logical_or,
    "select": torch.where,
}
_REDUCTIONS = {"add": "sum", "and": "all", "max": "amax", "min": "amin", "or": "any"}
_SIZE_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "floordiv": lambda a, b: a // b,
    "max": torch.sym_max,
    "min": torch.sym_min,
}


def _to_e8m0(x: torch.Tensor, carry: int) -> torch.Tensor:
    exponent = (x.float().abs().view(torch.int32).long() + carry) >> _MANTISSA_BITS
    return exponent.clamp(max=_LARGEST_E8M0).to(torch.uint8)


def _from_e8m0(codes: torch.Tensor) -> torch.Tensor:
    """Code 0 is a subnormal, and code 255 is NaN: both have the first mantissa bit."""
    bits = codes.int() << _MANTISSA_BITS
    is_normal = (codes != 0) & (codes <= _LARGEST_E8M0)
    return torch.where(is_normal, bits, bits + 2 ** (_MANTISSA_BITS - 1)).view(torch.float32)


class Evaluator:
    """Computes values from those in `known`, and sizes from `origins`."""

    def __init__(
        self, known: Mapping[Value, torch.Tensor], origins: Mapping[Any, Any], device: torch.device
    ) -> None:
        self.origins, self.device = origins, device
        self.known = {
            x: (tensor.view(torch.uint8) if tensor.dtype == torch.float8_e8m0fnu else tensor).to(
                device
            )
            for x, tensor in known.items()
        }

    def _symbol(self, symbol: Symbol) -> Any:
        match symbol.origin:
            case (function, a, b):
                return _SIZE_FUNCTIONS[function](self.size(a), self.size(b))
        return self.origins[symbol.origin]

    def size(self, size: Dim) -> Any:
        terms = sizes.terms(sizes.resolve(size))
        return sum(n * sizes.product(map(self._symbol, monomial)) for monomial, n in terms)

    def _primitive(self, x: Value) -> torch.Tensor:
        inputs, a, dtype = list(map(self.tensor, x.inputs)), x.attributes, TORCH_TYPES[x.dtype]
        shape = list(map(self.size, x.shape))
        match x.op:
            case "full":
                value = self.size(a["value"]) if isinstance(a["value"], sizes.Size) else a["value"]
                # Like a cast, this rounds a number that is too large to infinity.
                wide = torch.float64 if dtype.is_floating_point else dtype
                return torch.full(shape, value, dtype=wide, device=self.device).to(dtype)
            case "iota":
                return torch.arange(shape[0], device=self.device)
            case "reshape":
                return inputs[0].reshape(shape)
            case "transpose":
                return inputs[0].permute(a["permutation"])
            case "slice":
                parts = zip(map(self.size, a["offsets"]), shape, a["steps"], strict=True)
                return inputs[0][tuple(slice(o, o + (n - 1) * s + 1, s) for o, n, s in parts)]
            case "broadcast":
                return inputs[0].expand(shape)
            case "concat":
                return torch.cat(inputs, a["axis"])
            case "pad":
                pairs = list(zip(a["before"], a["after"], strict=True))
                amounts = [self.size(n) for pair in reversed(pairs) for n in pair]
                return torch.constant_pad_nd(inputs[0], amounts, a["value"])
            case "reduce":
                reduced: torch.Tensor = getattr(torch, _REDUCTIONS[a["function"]])(
                    inputs[0], a["axes"], True
                )
                return reduced
            case "contract":
                numbers = list(a["extents"])
                left, right, result = ([numbers.index(n) for n in names] for names in a["labels"])
                return torch.einsum(inputs[0], left, inputs[1], right, result)
            case "softmax":
                return inputs[0].softmax(a["axis"])
            case "cast_up":
                return _to_e8m0(inputs[0], 2**_MANTISSA_BITS - 1)
            case "cast" if x.dtype == E8M0:
                return _to_e8m0(inputs[0], 2 ** (_MANTISSA_BITS - 1))
            case "cast":
                return (_from_e8m0(inputs[0]) if x.inputs[0].dtype == E8M0 else inputs[0]).to(dtype)
            case "bitcast":
                return inputs[0].view(dtype)
        return _FUNCTIONS[x.op](*inputs)

    def tensor(self, x: Value) -> torch.Tensor:
        if x not in self.known:
            self.known[x] = self._primitive(x)
        return self.known[x]
