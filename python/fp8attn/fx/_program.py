"""Fuses the attentions of an `ExportedProgram`."""

import warnings

import torch
from torch.export import ExportedProgram

from fp8attn._errors import ArgumentError
from fp8attn._graph import Explanation
from fp8attn.fx._reader import Reader, graph_modules
from fp8attn.fx._rewrite import Rewrite

Analysis = list[tuple[Reader, Explanation]]


def functional(program: ExportedProgram) -> ExportedProgram:
    """A copy without ops in place, and without regions of autocast or of no gradient."""
    if not isinstance(program, ExportedProgram):
        raise ArgumentError(
            f"program must be the result of torch.export.export, but is {type(program)}"
        )
    with warnings.catch_warnings():
        # Torch uses a class that it has deprecated.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        copy: ExportedProgram = program.run_decompositions({})
    return copy


def _constants(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """The buffers that are never written, and the constants. Parameters may be trained further."""
    signature, tensors = program.graph_signature, {**program.state_dict, **program.constants}
    names = {**signature.inputs_to_buffers, **signature.inputs_to_lifted_tensor_constants}
    written = set(signature.buffers_to_mutate.values())
    return {name: tensors[target] for name, target in names.items() if target not in written}


def analyse(program: ExportedProgram, recipe: str | None, target: str | None) -> Analysis:
    """Of each graph of a functional program."""
    root, *inner = graph_modules(program.graph_module)
    readers = [Reader(root, _constants(program)), *map(Reader, inner)]
    return [(reader, reader.explain(recipe, target)) for reader in readers]


def summarise(analysis: Analysis) -> Explanation:
    return Explanation([row for _, found in analysis for row in found.attentions])


def explain(program: ExportedProgram, recipe: str | None, target: str | None) -> Explanation:
    return summarise(analyse(functional(program), recipe, target))


def rewrite(program: ExportedProgram, analysis: Analysis) -> None:
    for reader, found in analysis:
        Rewrite(reader).fuse_all(found.fusions)
    outputs = program.graph.output_node().args[0]
    for spec, output in zip(program.graph_signature.output_specs, outputs, strict=True):
        if isinstance(output, torch.fx.Node):
            spec.arg.name = output.name


def fuse(
    program: ExportedProgram, recipe: str | None, require_fused: bool, target: str | None
) -> tuple[ExportedProgram, Explanation]:
    program = functional(program)
    analysis = analyse(program, recipe, target)
    if require_fused:
        summarise(analysis).require_fused()
    rewrite(program, analysis)
    program.validate()
    return program, summarise(analysis)
