"""``fp8attn explain``, ``fuse`` and ``run``, for every format of model."""

import argparse
import importlib
import json
import os
import sys
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from fp8attn import _library
from fp8attn._errors import Error
from fp8attn._graph import Explanation
from fp8attn._outputs import check_output, replace_atomically

#: The module that reads each kind of file. Any other file is taken to be ONNX.
_FRONT_ENDS = {".onnx": "fp8attn.onnx._front_end", ".pt2": "fp8attn._aten.front_end"}

_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError, ValueError)

#: NumPy arrays, by name.
Arrays = Mapping[str, Any]


@dataclass(frozen=True)
class Options:
    #: For the operands that the model does not quantize.
    recipe: str | None = None
    #: Sample inputs that fix the recipe's scales. Without any, they follow each call's data.
    calibration: Sequence[Arrays] = ()
    require_fused: bool = False
    target: str = "sm_90a"


@dataclass(frozen=True)
class Check:
    """One fused attention, against the model's own nodes on the same inputs."""

    error: float
    #: The share of the query, the key and the value that a static scale clips.
    saturated: dict[str, float]


@dataclass(frozen=True)
class Run:
    explanation: Explanation
    outputs: Arrays
    #: One for each fused attention, if they were asked for.
    checks: Sequence[Check] = ()


class FrontEnd(Protocol):
    """Nothing is written or run if `Options.require_fused` is not met."""

    def files(self, path: Path) -> set[Path]:
        """Those that the model consists of."""

    def explain(self, path: Path, options: Options) -> Explanation: ...

    def fuse(self, path: Path, output: Path, options: Options) -> Explanation: ...

    def insert_quantizers(self, path: Path, output: Path, options: Options) -> Explanation:
        """Writes the model with the recipe's quantizers as standard nodes, and nothing fused."""

    def run(self, path: Path, inputs: Arrays, options: Options, check: bool) -> Run: ...


def _front_end(path: Path) -> FrontEnd:
    return importlib.import_module(_FRONT_ENDS.get(path.suffix, _FRONT_ENDS[".onnx"]))


def _load_arrays(path: Path) -> Arrays:
    import numpy as np

    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except _DAMAGED_ARCHIVE as error:
        raise Error(f"{path} is not an .npz file of numbers, or is truncated: {error}") from None


def _save_arrays(path: Path, arrays: Arrays, sources: set[Path]) -> None:
    import numpy as np

    # numpy.savez would take an array that is named "file" for its own parameter.
    with replace_atomically(path, sources) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or array.dtype.hasobject:
                raise Error(f"cannot write {path}: output {name!r} is no tensor of numbers")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def _options(arguments: argparse.Namespace) -> Options:
    if arguments.calibrate and not arguments.quantize:
        raise Error("--calibrate needs --quantize")
    samples = [_load_arrays(path) for path in arguments.calibrate]
    return Options(arguments.quantize, samples, arguments.require_fused, arguments.target)


def _report(
    arguments: argparse.Namespace, found: Explanation, checks: Sequence[Check] = ()
) -> None:
    report = found.to_json()
    fused = [(n, row) for n, row in enumerate(report["attentions"]) if row["fused"]]
    lines = [str(found)]
    for (number, row), check in zip(fused, checks, strict=False):
        row.update(
            error=check.error if check.error < float("inf") else None, saturated=check.saturated
        )
        shares = ", ".join(f"{share:.3%} of the {role}" for role, share in check.saturated.items())
        lines.append(
            f"attention {number}: error {check.error:.2%}; saturated: {shares or 'nothing'}"
        )
    print(json.dumps(report, indent=2) if arguments.json else "\n".join(lines))


def _explain(arguments: argparse.Namespace) -> int:
    found = _front_end(arguments.model).explain(arguments.model, _options(arguments))
    _report(arguments, found)
    if arguments.require_fused:
        sys.stdout.flush()
        found.require_fused()
    return 0


def _fuse(arguments: argparse.Namespace) -> int:
    if arguments.qdq and not arguments.quantize:
        raise Error("--qdq needs --quantize")
    check_output(arguments.output, set(arguments.calibrate))
    front_end = _front_end(arguments.model)
    write = front_end.insert_quantizers if arguments.qdq else front_end.fuse
    _report(arguments, write(arguments.model, arguments.output, _options(arguments)))
    if arguments.qdq and not arguments.json:
        print("that is what would fuse: with --qdq, only quantizers were inserted")
    return 0


def _run(arguments: argparse.Namespace) -> int:
    front_end, sources = _front_end(arguments.model), {arguments.inputs, *arguments.calibrate}
    if arguments.output:
        check_output(arguments.output, sources | front_end.files(arguments.model))
    inputs = _load_arrays(arguments.inputs)
    # Without a GPU, this is the one that is simulated.
    os.environ["FP8ATTN_SIMULATE"] = arguments.target
    run = front_end.run(arguments.model, inputs, _options(arguments), arguments.check)
    if arguments.output:
        _save_arrays(arguments.output, run.outputs, sources)
    _report(arguments, run.explanation, run.checks)
    return 0


def _add_common(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add("--json", action="store_true", help="print the report as JSON")
    add("--require-fused", action="store_true", help="fail unless every attention fuses")
    add(
        "--quantize",
        choices=_library.recipe_table(),
        metavar="RECIPE",
        help="quantize the operands that the model does not: %(choices)s",
    )
    add(
        "--calibrate",
        type=Path,
        nargs="+",
        default=[],
        metavar="IN.npz",
        help="fix the recipe's scales from these sample inputs",
    )
    add(
        "--target",
        default=os.environ.get("FP8ATTN_SIMULATE") or "sm_90a",
        help="the GPU that needs a kernel, and is simulated if there is none; default: %(default)s",
    )


def add_explain(parser: argparse.ArgumentParser) -> None:
    _add_common(parser)
    parser.set_defaults(run=_explain)


def add_fuse(parser: argparse.ArgumentParser) -> None:
    _add_common(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT")
    parser.add_argument(
        "--qdq", action="store_true", help="only insert standard quantizers, for other runtimes"
    )
    parser.set_defaults(run=_fuse)


def add_run(parser: argparse.ArgumentParser) -> None:
    _add_common(parser)
    parser.add_argument("--inputs", type=Path, required=True, metavar="IN.npz")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.npz")
    parser.add_argument(
        "--check", action="store_true", help="report each attention's error and saturation"
    )
    parser.set_defaults(run=_run)
