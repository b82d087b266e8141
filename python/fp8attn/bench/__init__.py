"""``fp8attn bench``: speed and error on this machine's GPU, beside the peers that are installed."""

import argparse
import datetime
import importlib.metadata
import importlib.util
import json
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import fp8attn
from fp8attn.bench import (
    accuracy,
    backward,
    compiled,
    decode,
    features,
    grid,
    inputs,
    measure,
    models,
    onnx_runtime,
    overheads,
)

SECTIONS: dict[str, Callable[[argparse.Namespace], dict[str, Any]]] = {
    "grid": grid.run,
    "models": models.run,
    "backward": backward.run,
    "quantizer": overheads.quantizer,
    "features": features.run,
    "decode": decode.run,
    "gate": accuracy.gate,
    "auto": accuracy.auto,
    "onnx": onnx_runtime.run,
    "prefill": compiled.prefill,
    "drop-in": compiled.drop_in,
    "host": overheads.host,
    "compile": overheads.first_call,
}
PEER_PACKAGES = ("triton", "nvidia-cudnn-frontend", "flash-attn-3", "fa3-fwd")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, but got {text!r}")
    return int(text)


def add_command(parser: argparse.ArgumentParser) -> None:
    def subset(flag: str, default: list[Any], **options: Any) -> None:
        shown = " ".join(map(str, default))
        parser.add_argument(flag, nargs="+", default=default, help=f"default: {shown}", **options)

    subset("--sections", list(SECTIONS), choices=SECTIONS)
    subset("--contestants", list(grid.CONTESTANTS), choices=grid.CONTESTANTS)
    subset("--families", ["normal", "sharp"], choices=inputs.FAMILIES)
    subset("--masks", ["none", "causal"], choices=("none", "causal"))
    subset("--head-sizes", [64, 128, 256], type=_positive, metavar="D")
    subset("--lengths", [1024, 4096, 16384], type=_positive, metavar="S")
    parser.add_argument(
        "--activations",
        type=Path,
        metavar="FILE",
        help="recorded Q, K and V for the grid, instead of --families and --head-sizes",
    )
    parser.add_argument("--repeats", type=_positive, default=1, help="timings of each contestant")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument(
        "--plot", type=Path, nargs="?", const=Path(), metavar="DIRECTORY", help="draw SVG charts"
    )
    parser.add_argument(
        "--load", type=Path, metavar="FILE", help="plot the results of an earlier --json instead"
    )
    parser.set_defaults(run=run)


def _environment() -> dict[str, Any]:
    versions = {
        "fp8attn": fp8attn.__version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "cudnn": str(torch.backends.cudnn.version()),
    }
    for package in PEER_PACKAGES:
        for distribution in importlib.metadata.distributions(name=package):
            versions.setdefault(package, distribution.version)
    return {
        "card": torch.cuda.get_device_name(),
        "date": datetime.date.today().isoformat(),
        "versions": versions,
        "pipeline_options": os.environ.get("FP8ATTN_PIPELINE_OPTIONS", ""),
    }


def _write(report: dict[str, Any], path: Path) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.write_text(json.dumps(report, indent=1) + "\n")
    partial.replace(path)


def _measure(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        raise fp8attn.Error(f"--json must name a file in an existing directory: {arguments.json}")
    if not torch.cuda.is_available():
        raise fp8attn.Error("the benchmark needs an NVIDIA GPU, and torch finds none")
    report = _environment()
    print(report["card"] + "; " + ", ".join(f"{n} {v}" for n, v in report["versions"].items()))
    sections = report["sections"] = {}
    for number, name in enumerate(arguments.sections, 1):
        print(f"\n== {name} ({number} of {len(arguments.sections)})", flush=True)
        try:
            sections[name] = SECTIONS[name](arguments)
        except fp8attn.Error as error:
            sections[name] = {"failed": True, "reason": measure.describe(error)}
            print(f"failed: {error}")
        if arguments.json:
            _write(report, arguments.json)
    return report


def _load(path: Path) -> dict[str, Any]:
    try:
        report = json.loads(path.read_bytes())
        return {key: report[key] for key in ("card", "date", "sections")}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise fp8attn.Error(f"{path} is no report of --json: {measure.describe(error)}") from None


def run(arguments: argparse.Namespace) -> int:
    """Fails if one of our own calls does. A peer's failure is only reported."""
    if arguments.load and not arguments.plot:
        raise fp8attn.Error("--load needs --plot")
    if arguments.plot and not arguments.plot.is_dir():
        raise fp8attn.Error(f"--plot must name an existing directory: {arguments.plot}")
    if arguments.plot and not importlib.util.find_spec("matplotlib"):
        raise fp8attn.Error("--plot needs matplotlib: pip install matplotlib")
    report = _load(arguments.load) if arguments.load else _measure(arguments)
    if arguments.plot:
        from fp8attn.bench import plot

        for path in plot.draw(report, arguments.plot):
            print(f"Drew {path}")
    return int(any(section.get("failed") for section in report["sections"].values()))
