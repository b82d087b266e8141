"""Inserts quantizers, as divisions and casts, before the attentions of an exported program."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import Node
from torch.utils import _pytree

from fp8attn._commands import Arrays
from fp8attn._errors import ArgumentError, Error
from fp8attn._graph import Explanation, Value, composites
from fp8attn._graph.explanation import Operand
from fp8attn.fx._execute import execute
from fp8attn.fx._reader import Reader, is_sdpa
from fp8attn.fx._rewrite import Rewrite

RECIPES = ("tensor", "head")

_E4M3 = "f8E4M3FN"
_LEAST_AMAX = 1e-12


@dataclass(frozen=True)
class _Site:
    node: Node
    #: Among the node's flattened arguments.
    position: int
    value: Value
    scale: Value


def _find_site(reader: Reader, operand: Operand, role: int, recipe: str) -> _Site:
    g, node = reader.translation.graph, reader.nodes[operand.product.node]
    arguments = _pytree.tree_leaves(node.args)
    positions = [n for n, x in enumerate(arguments) if isinstance(x, Node)]
    head_axis: int | None = -3
    if is_sdpa(node):
        position = positions[role]
    else:
        index, head_axis, _ = operand.axes(role)
        position = positions[index - 2]
    x = reader.values[arguments[position]]
    kept = [x.axis(head_axis)] if recipe == "head" and head_axis is not None and x.rank > 2 else []
    if not all(isinstance(x.shape[axis], int) for axis in kept):
        raise Error(
            f"the heads of {operand.product.node} are no static axis: use the recipe 'tensor'"
        )
    others = [axis for axis in range(x.rank) if axis not in kept]
    amax = g.reduce("max", g.apply("abs", g.cast(x, "f32")), others)
    scale = g.apply("div", g.apply("max", amax, _LEAST_AMAX), composites.FP8_MAX[_E4M3])
    return _Site(node, position, x, scale)


def _add_constant(program: ExportedProgram, like: Node, array: np.ndarray) -> Node:
    specs = program.graph_signature.input_specs
    index = next(n for n, spec in enumerate(specs) if spec.kind == InputKind.USER_INPUT)
    with program.graph.inserting_before(list(program.graph.nodes)[index]):
        node: Node = program.graph.placeholder("c_fp8attn_scale")
    node.target, node.meta["val"] = node.name, like.meta["val"]
    program.constants[node.name] = torch.from_numpy(array).to(like.meta["val"].device)
    specs.insert(index, InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), node.name))
    return node


def insert_quantizers(
    program: ExportedProgram,
    reader: Reader,
    found: Explanation,
    recipe: str,
    samples: Sequence[Arrays],
) -> None:
    """For the attentions that `found` says fuse with the recipe. Samples make the scales static."""
    if recipe not in RECIPES:
        raise ArgumentError(
            f"the recipes that can be written into a .pt2 are {RECIPES}, not {recipe!r}"
        )
    g, edit = reader.translation.graph, Rewrite(reader)
    sites = [
        _find_site(reader, operand, role, recipe)
        for attention in found.attentions
        for role, operand in enumerate(attention.operands)
        if attention.fused and not operand.fp8_type
    ]
    scales = [edit.compute(site.node, site.scale) for site in sites]
    reader.module.recompile()
    runs = [execute(program, sample, scales)[1] for sample in samples]
    for site, scale in zip(sites, scales, strict=True):
        largest = np.max([run[scale] for run in runs], axis=0) if runs else None
        if largest is not None and not np.isfinite(largest).all():
            raise Error("the samples make a query, a key or a value infinite or NaN")
        site.scale.handle = scale if largest is None else _add_constant(program, scale, largest)
        codes = composites.quantize(g, site.value, site.scale)
        arguments, structure = _pytree.tree_flatten(site.node.args)
        rounded = composites.dequantize(g, codes, site.scale, site.value.dtype)
        arguments[site.position] = edit.compute(site.node, rounded)
        site.node.args = structure.unflatten(arguments)
    edit.commit()
