"""Dynamic sizes, as polynomials in symbols that are never negative."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias


class Unsupported(Exception):
    """A node has no translation, so it stays opaque."""


@dataclass(eq=False)
class Symbol:
    """`origin` is the front end's, or ``(name, a, b)`` for "floordiv", "min" and "max"."""

    number: int
    origin: Any
    is_input: bool = False
    binding: Dim | None = None
    #: Whether a broadcast gave the binding, so that the size may also be 1.
    may_be_one: bool = False


Monomial: TypeAlias = tuple[Symbol, ...]


@dataclass(frozen=True)
class Size:
    """A size that is not constant. Arithmetic gives an ``int`` where the symbols cancel."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms, *terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        return _collect((m + n, a * b) for m, a in self.terms for n, b in terms(other))

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


Dim: TypeAlias = int | Size


def terms(size: Dim) -> tuple[tuple[Monomial, int], ...]:
    """The monomials and their coefficients, the leading one first."""
    return size.terms if isinstance(size, Size) else (((), int(size)),) if size else ()


def _collect(summands: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for symbols, coefficient in summands:
        monomial = tuple(sorted(symbols, key=lambda symbol: -symbol.number))
        sums[monomial] = sums.get(monomial, 0) + coefficient
    order = sorted(filter(sums.get, sums), key=lambda m: (-len(m), [-s.number for s in m]))
    return Size(tuple((m, sums[m]) for m in order)) if any(order) else sums.get((), 0)


def of(symbol: Symbol) -> Dim:
    return Size((((symbol,), 1),)) if symbol.binding is None else resolve(symbol.binding)


def product(sizes: Iterable[Dim]) -> Dim:
    result: Dim = math.prod(sizes)
    return result


def symbols(size: Dim) -> list[Symbol]:
    return [symbol for monomial, _ in terms(size) for symbol in monomial]


def resolve(size: Dim) -> Dim:
    """In terms of the symbols that have not been found equal to something else."""
    if isinstance(size, int) or all(s.binding is None for m, _ in size.terms for s in m):
        return size
    return sum(coefficient * product(map(of, monomial)) for monomial, coefficient in size.terms)


def at_most(a: Dim, b: Dim) -> bool:
    """Whether that is evident."""
    return all(coefficient > 0 for _, coefficient in terms(resolve(b - a)))


def divide_exactly(a: Dim, b: Dim) -> Dim | None:
    rest, quotient = resolve(a), resolve(0)
    if not (divisor := resolve(b)):
        return None
    lead, lead_coefficient = terms(divisor)[0]
    while rest:
        monomial, coefficient = terms(rest)[0]
        if coefficient % lead_coefficient or any(monomial.count(s) < lead.count(s) for s in lead):
            return None
        others = list(monomial)
        for symbol in lead:
            others.remove(symbol)
        term = _collect([(tuple(others), coefficient // lead_coefficient)])
        quotient, rest = quotient + term, rest - term * divisor
    return quotient


def equate(a: Dim, b: Dim, broadcasts: bool = False) -> Dim:
    """Records that the graph only runs if two sizes are equal."""
    a, b = resolve(a), resolve(b)
    if a == b:
        return a
    difference = a - b
    if isinstance(difference, int):
        raise Unsupported(f"sizes {a} and {b} differ")
    # A symbol may give way to earlier ones, or to those of the inputs, so that a size can always be
    # computed where it is needed. Solving for one that stands alone keeps coefficients positive.
    present = symbols(difference)
    linear = [(m[0], c) for m, c in difference.terms if len(m) == 1 and abs(c) == 1]
    for symbol, sign in sorted(linear, key=lambda term: of(term[0]) not in (a, b)):
        if present.count(symbol) == 1 and all(
            other.is_input or other.number <= symbol.number for other in present
        ):
            symbol.may_be_one = broadcasts and of(symbol) in (a, b)
            symbol.binding = of(symbol) - difference * sign
            break
    return resolve(a)


class Symbols:
    """Makes the symbols of one graph."""

    def __init__(self) -> None:
        self.all: list[Symbol] = []
        self._derived: dict[tuple[str, Dim, Dim], Dim] = {}

    def new(self, origin: Any, is_input: bool = False) -> Dim:
        self.all.append(Symbol(len(self.all), origin, is_input))
        return of(self.all[-1])

    def _derive(self, name: str, a: Dim, b: Dim) -> Dim:
        key = name, resolve(a), resolve(b)
        if key not in self._derived:
            self._derived[key] = self.new(key)
        return resolve(self._derived[key])

    def floordiv(self, a: Dim, b: Dim) -> Dim:
        a, b = resolve(a), resolve(b)
        if not b:
            raise Unsupported("a division by zero")
        if isinstance(a, int) and isinstance(b, int):
            return a // b
        if isinstance(b, int) and b > 0:
            constant = dict(terms(a)).get((), 0)
            if (quotient := divide_exactly(a - constant, b)) is not None:
                return quotient + constant // b
        if (quotient := divide_exactly(a, b)) is not None:
            return quotient
        if not (at_most(0, a) and at_most(0, b)):
            raise Unsupported("a quotient may be negative")
        return self._derive("floordiv", a, b)

    def ceildiv(self, a: Dim, b: int) -> Dim:
        return self.floordiv(a + b - 1, b)

    def min(self, a: Dim, b: Dim) -> Dim:
        if at_most(a, b) or at_most(b, a):
            return a if at_most(a, b) else b
        if not (at_most(0, a) and at_most(0, b)):
            raise Unsupported("a minimum may be negative")
        return self._derive("min", a, b)

    def max(self, a: Dim, b: Dim) -> Dim:
        if at_most(a, b) or at_most(b, a):
            return b if at_most(a, b) else a
        if not (at_most(0, a) or at_most(0, b)):
            raise Unsupported("a maximum may be negative")
        return self._derive("max", a, b)
