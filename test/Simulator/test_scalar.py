"""Scalar instructions against Python's integers, exact fractions and torch's conversions."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
import torch
from raw_ptx import kernel, run

NAN = 0x7FFFFFFF


def evaluate(code, result_bits, *operands, target="sm_90a"):
    """Runs `code` once for each element. Its result is d, and its operands are a, b, c and e."""
    operands = [np.ascontiguousarray(x) for x in operands]
    count = len(operands[0])
    result = np.zeros(count, f"u{result_bits // 8}")
    names = "abce"[: len(operands)]

    def address(name, array):
        return f"mad.wide.u32 %d0, %r0, {array.itemsize}, %{name};"

    body = f"mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 256, %t; setp.ge.u32 %p0, %r0, {count};"
    body += "@%p0 ret;"
    for name, x in zip(names, operands, strict=True):
        bits = 8 * x.itemsize
        body += f".reg .b{bits} {name}; {address(name + 's', x)} ld.global.b{bits} {name}, [%d0];"
    body += f".reg .b{result_bits} d;\n{code};\n"
    body += f"{address('ds', result)} st.global.b{result_bits} [%d0], d;"
    ptx = kernel(body, [name + "s" for name in "d" + names], target=target)
    run(ptx, result, *operands, grid=(-(-count // 256),), threads=256)
    return result


def integers(name, arity):
    """Every combination of edge values, then random ones."""
    dtype = np.dtype(f"{'i' if name[0] == 's' else 'u'}{int(name[1:]) // 8}")
    info = np.iinfo(dtype)
    edges = [0, 1, 2, 7, info.min, info.max, info.max // 2 + 1, -1 if info.min else 3]
    edges = np.array(list(itertools.product(edges, repeat=arity)), dtype).T
    random = np.random.default_rng(0).integers(info.min, info.max, (arity, 200), dtype)
    return np.concatenate([edges, random], 1)


def check_integers(code, bits, reference, *operands):
    expected = [int(reference(*map(int, x))) % 2**bits for x in zip(*operands, strict=True)]
    assert evaluate(code, bits, *operands).tolist() == expected


INTEGER_TYPES = ["s16", "u16", "s32", "u32", "s64", "u64"]


@pytest.mark.parametrize("name", INTEGER_TYPES)
def test_integer_arithmetic(name):
    bits = int(name[1:])
    a, b, c = integers(name, 3)
    for opcode, reference in {
        "add": operator.add,
        "sub": operator.sub,
        "mul.lo": operator.mul,
        "mul.hi": lambda a, b: a * b >> bits,
        "min": min,
        "max": max,
    }.items():
        check_integers(f"{opcode}.{name} d, a, b", bits, reference, a, b)
    check_integers(f"mad.lo.{name} d, a, b, c", bits, lambda a, b, c: a * b + c, a, b, c)
    check_integers(f"mad.hi.{name} d, a, b, c", bits, lambda a, b, c: (a * b >> bits) + c, a, b, c)
    if bits < 64:
        check_integers(f"mul.wide.{name} d, a, b", 2 * bits, operator.mul, a, b)
    if name[0] == "s":
        check_integers(f"abs.{name} d, a", bits, abs, a)
        check_integers(f"neg.{name} d, a", bits, operator.neg, a)
    a, b = a[b != 0], b[b != 0]
    check_integers(f"div.{name} d, a, b", bits, Fraction, a, b)
    check_integers(f"rem.{name} d, a, b", bits, lambda a, b: a - int(Fraction(a, b)) * b, a, b)


@pytest.mark.parametrize("name", INTEGER_TYPES)
def test_integer_shifts_and_comparisons(name):
    bits = int(name[1:])
    a, b = integers(name, 2)
    by = np.arange(len(a), dtype=np.uint32) % 70
    check_integers(f"shl.b{bits} d, a, b", bits, operator.lshift, a, by)
    check_integers(f"shr.{name} d, a, b", bits, operator.rshift, a, by)
    for relation in ("eq", "ne", "lt", "le", "gt", "ge"):
        code = f"setp.{relation}.{name} %p1, a, b; selp.b32 d, 1, 0, %p1"
        check_integers(code, 32, getattr(operator, relation), a, b)


@pytest.mark.parametrize(("to", "source"), list(itertools.permutations(INTEGER_TYPES, 2)))
def test_integer_conversions(to, source):
    check_integers(f"cvt.{to}.{source} d, a", int(to[1:]), int, *integers(source, 1))


def permute(a, b, selector):
    source = (b << 32 | a).to_bytes(8, "little")
    nibbles = [selector >> 4 * i & 15 for i in range(4)]
    picked = [source[n] if n < 8 else 255 * (source[n - 8] > 127) for n in nibbles]
    return int.from_bytes(bytes(picked), "little")


def signed(x, bits):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def halves(compute):
    return lambda a, b: sum(compute(a >> s & 65535, b >> s & 65535) % 65536 << s for s in (0, 16))


BIT_OPERATIONS = {
    "lop3.b32 d, a, b, c, 0xCA": lambda a, b, c: a & b | ~a & c,
    "prmt.b32 d, a, b, c": permute,
    "shf.l.wrap.b32 d, a, b, c": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
    "shf.r.clamp.b32 d, a, b, c": lambda a, b, c: (b << 32 | a) >> min(c, 32),
    "bfe.u32 d, a, 5, 9": lambda a: a >> 5 & 511,
    "bfe.s32 d, a, 5, 9": lambda a: signed(a >> 5, 9),
    "bfe.s32 d, a, 28, 9": lambda a: signed(a, 32) >> 28,
    "bfi.b32 d, a, b, 8, 4": lambda a, b: b & ~0xF00 | (a & 15) << 8,
    "popc.b32 d, a": int.bit_count,
    "clz.b32 d, a": lambda a: 32 - a.bit_length(),
    "bfind.u32 d, a": lambda a: a.bit_length() - 1,
    "brev.b32 d, a": lambda a: int(f"{a:032b}"[::-1], 2),
    "cvt.s32.s8 d, a": lambda a: signed(a, 8),
    "cvt.sat.u8.s32 d, a": lambda a: min(max(signed(a, 32), 0), 255),
    "cvt.pack.sat.u8.s32.b32 d, a, b, c": lambda a, b, c: (
        c << 16 | min(max(signed(a, 32), 0), 255) << 8 | min(max(signed(b, 32), 0), 255)
    ),
    "mov.b32 {%h0, %h1}, a; mov.b32 d, {%h1, %h0}": lambda a: a >> 16 | a << 16,
    "mov.b64 %d1, {a, b}; shr.u64 %d1, %d1, 8; mov.b64 {_, d}, %d1": lambda a, b: b >> 8,
    "add.s16x2 d, a, b": halves(operator.add),
    "max.u16x2 d, a, b": halves(max),
    "min.s16x2 d, a, b": halves(lambda a, b: min(signed(a, 16), signed(b, 16))),
    "max.s16x2 d, a, b": halves(lambda a, b: max(signed(a, 16), signed(b, 16))),
    "max.s16x2.relu d, a, b": halves(lambda a, b: max(signed(a, 16), signed(b, 16), 0)),
    "setp.eq.u32 %p1, c, 0; setp.lt.and.u32 %p2|%p3, a, b, !%p1; selp.b32 d, 1, 0, %p3": (
        lambda a, b, c: a >= b and c != 0
    ),
}


@pytest.mark.parametrize("code", BIT_OPERATIONS)
def test_bit_operations(code):
    arity = 3 if ", c" in code else 2 if ", b" in code else 1
    check_integers(code, 32, BIT_OPERATIONS[code], *integers("u32", arity))


FORMATS = {"f32": (23, -126, 127), "f16": (10, -14, 15), "bf16": (7, -126, 127)}
DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}
ROUNDINGS = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}


def round_exactly(x, name, rounding):
    fraction_bits, lowest, highest = FORMATS[name]
    x = Fraction(x)
    exponent = abs(x.numerator).bit_length() - x.denominator.bit_length()
    exponent -= abs(x) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, lowest) - fraction_bits)
    rounded = float(ROUNDINGS[rounding](x / unit) * unit)
    largest = 2.0**highest * (2 - 2.0**-fraction_bits)
    if abs(rounded) <= largest:
        return rounded
    overflows = rounding in ("rn", "rp" if x > 0 else "rm")
    return math.copysign(math.inf if overflows else largest, rounded)


def values(codes, name):
    return torch.from_numpy(codes.view(np.uint8)).view(DTYPES[name]).double().numpy()


def finite_codes(name, arity):
    """Random bit patterns, then values of similar size."""
    torch.manual_seed(0)
    dtype = DTYPES[name]
    wild = torch.randint(256, (arity, 300 * dtype.itemsize), dtype=torch.uint8).view(dtype)
    x = torch.cat([wild, torch.randn(arity, 300).to(dtype)], 1)
    x = x[:, (x.isfinite() & (x != 0)).all(0)].contiguous()
    return x.view(torch.uint8).numpy().view(f"u{dtype.itemsize}")


ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "fma": lambda a, b, c: a * b + c,
    "div": operator.truediv,
}


@pytest.mark.parametrize(
    ("opcode", "rounding", "name"),
    [
        *itertools.product(ARITHMETIC, ROUNDINGS, ["f32"]),
        *itertools.product(["add", "mul", "fma"], ["rn"], ["f16", "bf16", "f16x2", "bf16x2"]),
    ],
)
def test_float_arithmetic_is_correctly_rounded(opcode, rounding, name):
    element = name.removesuffix("x2")
    codes = finite_codes(element, 3 if opcode == "fma" else 2)
    if name != element:
        codes = codes[:, :400].copy().view(np.uint32)
    code = f"{opcode}.{rounding}.{name} d, {', '.join('abc'[: len(codes)])}"
    result = values(evaluate(code, 8 * codes.itemsize, *codes), element)
    exact = [ARITHMETIC[opcode](*map(Fraction, x)) for x in values(codes, element).T]
    assert result.tolist() == [round_exactly(x, element, rounding) for x in exact]


@pytest.mark.parametrize(("clamp", "limit"), [("sat", 1), ("relu", math.inf)])
def test_packed_fma_clamps(clamp, limit):
    codes = finite_codes("f16", 3)[:, :400].copy().view(np.uint32)
    result = values(evaluate(f"fma.rn.{clamp}.f16x2 d, a, b, c", 32, *codes), "f16")
    exact = [ARITHMETIC["fma"](*map(Fraction, x)) for x in values(codes, "f16").T]
    assert result.tolist() == [min(max(round_exactly(x, "f16", "rn"), 0), limit) for x in exact]


def test_packed_maximum():
    codes = finite_codes("f16", 2)[:, :400].copy().view(np.uint32)
    result = values(evaluate("max.f16x2 d, a, b", 32, *codes), "f16")
    np.testing.assert_array_equal(result, values(codes, "f16").max(0))


@pytest.mark.parametrize(
    ("opcode", "operands", "expected"),
    [
        ("fma.rn.sat.f16x2", [(math.nan, -math.inf), (1, 1), (0, 0)], 0),
        ("fma.rn.sat.f16x2", [(math.inf, 2.0**-12), (1, 3 * 2.0**-12), (0, 0)], 0x00033C00),
        ("fma.rn.relu.f16x2", [(math.nan, -math.inf), (1, 1), (0, 0)], 0x00007FFF),
        ("max.f16x2", [(math.nan, -0.0), (-math.inf, 0.0)], 0x0000FC00),
        ("max.NaN.f16x2", [(math.nan, 1), (1, 2)], 0x40007FFF),
    ],
)
def test_packed_special_values(opcode, operands, expected):
    code = f"{opcode} d, {', '.join('abc'[: len(operands)])}"
    assert evaluate(code, 32, *np.float16(operands).view(np.uint32)) == expected


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_conversions_are_correctly_rounded(rounding):
    (codes,) = finite_codes("f32", 1)
    exact = values(codes, "f32")
    for name in ("f16", "bf16"):
        result = values(evaluate(f"cvt.{rounding}.{name}.f32 d, a", 16, codes), name)
        assert result.tolist() == [round_exactly(x, name, rounding) for x in exact]
    result = evaluate(f"cvt.{rounding}i.s32.f32 d, a", 32, codes).view(np.int32)
    assert result.tolist() == [min(max(ROUNDINGS[rounding](x), -(2**31)), 2**31 - 1) for x in exact]
    for name in ("s32", "u32", "s64", "u64"):
        (a,) = integers(name, 1)
        result = values(evaluate(f"cvt.{rounding}.f32.{name} d, a", 32, a), "f32")
        assert result.tolist() == [round_exactly(int(x), "f32", rounding) for x in a]


@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_fp8_conversions(name):
    # Every f16, which includes every tie, and the f32 just above each.
    x = np.arange(65536, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)].astype(np.float32)
    above = np.nextafter(x, np.float32(np.inf))
    largest = torch.finfo(DTYPES[name]).max
    pairs = torch.from_numpy(np.stack([above, x], 1)).clamp(-largest, largest).to(DTYPES[name])
    result = evaluate(f"cvt.rn.satfinite.{name}x2.f32 d, a, b", 16, x, above)
    np.testing.assert_array_equal(result.view(np.uint8), pairs.view(torch.uint8).flatten())

    codes = np.arange(256, dtype=np.uint8)
    widened = evaluate(f"cvt.rn.f16x2.{name}x2 d, a", 32, codes.view(np.uint16))
    np.testing.assert_array_equal(values(widened, "f16"), values(codes, name))


def test_relu_conversion_produces_denormals():
    units = np.arange(-8, 1100, 0.25)
    x = (units * 2.0**-24).astype(np.float32)
    result = evaluate("cvt.rn.relu.f16x2.f32 d, a, b", 32, x, x[::-1])
    expected = np.rint(units).clip(0)
    np.testing.assert_array_equal(result >> 16, expected)
    np.testing.assert_array_equal(result & 0xFFFF, expected[::-1])


@pytest.mark.parametrize(
    ("opcode", "operands", "expected"),
    [
        ("max.f32", (math.nan, 1), 0x3F800000),
        ("max.NaN.f32", (1, math.nan), NAN),
        ("max.f32", (0.0, -0.0), 0),
        ("min.f32", (0.0, -0.0), 0x80000000),
        ("max.xorsign.abs.f32", (-2, 1), 0xC0000000),
        ("add.f32", (math.inf, -math.inf), NAN),
        ("add.sat.f32", (3, 1), 0x3F800000),
        ("add.sat.f32", (math.nan, 1), 0),
        ("mul.f32", (2.0**-100, -(2.0**-49)), 0x80000001),
        ("mul.ftz.f32", (2.0**-100, -(2.0**-49)), 0x80000000),
        ("mul.ftz.f32", (2.0**-130, 2.0**100), 0),
        ("copysign.f32", (-1, 2), 0xC0000000),
        ("ex2.approx.ftz.f32", (-130,), 0),
        ("ex2.approx.f32", (-math.inf,), 0),
        ("cvt.rn.f16x2.f32", (1e9, math.nan), 0x7C007FFF),
        ("cvt.rn.satfinite.f16x2.f32", (1e9, -math.inf), 0x7BFFFBFF),
        ("cvt.rzi.s32.f32", (math.nan,), 0),
        ("cvt.rmi.f32.f32", (-0.5,), 0xBF800000),
        ("set.ne.u32.f32", (math.nan, 1), 0),
        ("set.neu.u32.f32", (math.nan, 1), 0xFFFFFFFF),
        ("set.ge.f32.f32", (-0.0, 0.0), 0x3F800000),
    ],
)
def test_special_values(opcode, operands, expected):
    code = f"{opcode} d, {', '.join('ab'[: len(operands)])}"
    assert evaluate(code, 32, *np.float32(operands)[:, None]) == expected


def test_classification():
    x = np.float32([1, 1e-40, np.inf, np.nan])
    for name, expected in {"finite": "1100", "notanumber": "0001", "subnormal": "0100"}.items():
        result = evaluate(f"testp.{name}.f32 %p1, a; selp.b32 d, 1, 0, %p1", 32, x)
        assert "".join(map(str, result)) == expected


@pytest.mark.parametrize(
    ("opcode", "reference"),
    {
        "ex2": np.exp2,
        "lg2": np.log2,
        "tanh": np.tanh,
        "rcp": np.reciprocal,
        "sqrt": np.sqrt,
        "rsqrt": lambda x: x**-0.5,
    }.items(),
)
def test_approximate_functions(opcode, reference):
    x = np.linspace(0.01, 30, 500, dtype=np.float32)
    result = evaluate(f"{opcode}.approx.f32 d, a", 32, x).view(np.float32)
    np.testing.assert_allclose(result, reference(x.astype(float)), rtol=2**-22)
