"""Has the compiler find a graph's attentions, and holds what it says of them."""

import dataclasses
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fp8attn import _library
from fp8attn._errors import Error, check_choice
from fp8attn._graph import sizes, text
from fp8attn._graph.ir import Graph, Value
from fp8attn._graph.sizes import Dim

ROLES = ("query", "key", "value")


@dataclass(frozen=True)
class Fusion:
    """How to run one attention."""

    #: An attn function of one result, for the compiler. Layers that are alike have the same text.
    function: str
    #: Its arguments, by name. "query", "key" and "value" are [batch, heads, tokens, channels].
    arguments: dict[str, Value]
    #: Its result, whose op is "attention".
    output: Value
    replaced: Value
    replacement: Value
    #: The one value of `replacement`'s expression that reads `output`, unless that is `output`.
    output_user: Value | None


@dataclass(frozen=True)
class Operand:
    """Q, K or V, as its product reads it."""

    value: Value
    product: Value
    #: None if the graph does not quantize it to FP8.
    fp8_type: str | None
    #: The extent of the blocks of the scale that it is divided by, with 0 for a whole axis.
    blocks: Sequence[int] | None

    def axes(self, role: int) -> tuple[int, int | None, int]:
        """Its place in the product, its axis of heads if it has one, and the axis of the sum."""
        inputs = self.product.inputs
        index = 1 if role and inputs[1] is self.value else inputs.index(self.value)
        *factors, result = self.product.attributes["labels"]
        labels, others = factors[index], factors[1 - index]
        batch = [n for n, label in enumerate(labels) if label in others and label in result]
        summed = next(n for n, label in enumerate(labels) if label not in result)
        return index, batch[-1] if batch else None, summed


@dataclass(frozen=True)
class Attention:
    """One candidate. What capture did not get far enough to know is None."""

    fused: bool
    #: The first product, the softmax and the second product.
    nodes: list[str]
    recipe: dict[str, str] | None = None
    mask: str | None = None
    kernel: str | None = None
    probabilities: str | None = None
    blocker: str | None = None
    reason: str | None = None
    fix: str | None = None
    operands: Sequence[Operand] = field(default=(), repr=False, compare=False)
    fusion: Fusion | None = field(default=None, repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.repr}

    def __str__(self) -> str:
        rows = self.to_json()
        rows["nodes"] = ", ".join(self.nodes)
        if self.recipe:
            scalings = set(self.recipe.values())
            listed = "; ".join(f"{role}: {scaling}" for role, scaling in self.recipe.items())
            rows["recipe"] = listed if len(scalings) > 1 else scalings.pop()
        lines = ["fused" if rows.pop("fused") else "NOT FUSED"]
        lines += [f"  {name:<14}{printable(row)}" for name, row in rows.items() if row]
        return "\n".join(lines)


def printable(name: str) -> str:
    """A model's text, without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)


@dataclass(frozen=True)
class Explanation:
    attentions: list[Attention]

    @property
    def fusions(self) -> list[Fusion]:
        return [attention.fusion for attention in self.attentions if attention.fusion]

    @property
    def summary(self) -> str:
        if not self.attentions:
            return "no attention was found: there is no softmax between batched products"
        return f"{sum(a.fused for a in self.attentions)} of {len(self.attentions)} attentions fused"

    def to_json(self) -> dict[str, Any]:
        return {"attentions": [attention.to_json() for attention in self.attentions]}

    def __str__(self) -> str:
        rows = [f"attention {n}: {attention}" for n, attention in enumerate(self.attentions)]
        return "\n".join([*rows, self.summary])

    @property
    def first_miss(self) -> str | None:
        """One line on the first attention that does not fuse."""
        miss = next((a for a in self.attentions if not a.fused), None)
        if miss is None:
            return None
        return printable(f"{self.summary}; at {miss.blocker}, {miss.reason}; {miss.fix}")

    def require_fused(self) -> None:
        """Raises unless there are attentions, and all of them fuse."""
        if self.first_miss or not self.attentions:
            raise Error(self.first_miss or self.summary)


def _size(graph: Graph, terms: list[list[Any]]) -> Dim:
    def factor(origin: dict[str, Any]) -> Dim:
        number, axis = int(origin["value"]), origin["axis"]
        if axis is None:
            return sizes.of(graph.symbols.all[number])
        return graph.values[number].shape[int(axis)]

    return sum(coefficient * sizes.product(map(factor, rest)) for coefficient, *rest in terms)


def _fusion(g: Graph, row: dict[str, Any]) -> Fusion:
    values: list[Value] = []
    arguments: dict[str, Value] = {}
    for step in row["steps"]:
        op, dtype, x = step["op"], step["type"], [values[n] for n in step["inputs"]]
        shape = [_size(g, size) for size in step["shape"]]
        offsets = [_size(g, offset) for offset in step.get("offsets", ())]
        match op:
            case "graph":
                value = g.values[int(step["value"])]
            case "output":
                arguments = {entry["name"]: values[entry["step"]] for entry in row["arguments"]}
                output = value = g.add("attention", list(arguments.values()), dtype, shape)
            case "constant":
                value = g.full(float(step["constant"]), dtype, shape)
            case "size":
                value = g.full(offsets[0], dtype, shape)
            case "slice":
                value = g.slice(x[0], offsets, shape)
            case "transpose":
                value = g.transpose(x[0], step["permutation"])
            case _:
                value = g.add(op, x, dtype, shape)
        values.append(value)
    replaced = g.values[int(row["replaced"])]
    user = next((value for value in values if output in value.inputs), None)
    return Fusion(row["function"], arguments, output, replaced, values[row["replacement"]], user)


def _attention(g: Graph, row: dict[str, Any]) -> Attention:
    def node(key: str) -> str | None:
        return g.values[int(row[key])].node if row.get(key) else None

    g.node = node("softmax") or ""
    operands = row.get("operands", ())
    return Attention(
        fused=row["fused"],
        nodes=list(dict.fromkeys(filter(None, map(node, ("scores", "softmax", "values"))))),
        recipe={role: x["scaling"] for role, x in zip(ROLES, operands, strict=False)} or None,
        mask=row.get("mask"),
        kernel=row.get("kernels") if row["fused"] else None,
        probabilities=row.get("probabilities") if row["fused"] else None,
        blocker=None if row["fused"] else node("blocker") or g.node,
        reason=row.get("reason"),
        fix=row.get("fix"),
        operands=[
            Operand(
                g.values[int(x["value"])],
                g.values[int(row[product])],
                x["fp8_type"],
                x["divisor_blocks"],
            )
            for x, product in zip(operands, ("scores", "scores", "values"), strict=False)
        ],
        fusion=_fusion(g, row) if row["fused"] else None,
    )


def capture(
    graph: Graph, outputs: Sequence[Value], recipe: str | None = None, target: str = "sm_90a"
) -> Explanation:
    """`recipe` quantizes the operands that the graph does not. This needs no GPU."""
    if recipe is not None:
        check_choice("recipe", recipe, _library.recipe_table())

    def read_constant(name: str) -> bytes | None:
        read = graph.values[int(name)].attributes.get("read") if name else None
        return read() if read else None

    try:
        rows = _library.explain(text.to_text(graph, outputs), target, recipe, read_constant)
    except Error as error:
        # The lines that follow quote the translation, which the user has never seen.
        raise Error(re.sub(r":\n.*?error:(.*)[\s\S]*", r":\1", str(error))) from None
    return Explanation([_attention(graph, row) for row in json.loads(rows)["attentions"]])
