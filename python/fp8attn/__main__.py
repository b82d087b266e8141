"""The ``fp8attn`` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from fp8attn import __version__
from fp8attn._errors import Error
from fp8attn._graph.explanation import printable

#: Each command's summary, and the function that adds its arguments. Only the module of the command
#: that is run is imported, since the others may need packages that are not installed.
_COMMANDS = {
    "explain": ("say how each attention of a model fuses, or why not", "_commands", "add_explain"),
    "fuse": ("write a model with one node for each attention", "_commands", "add_fuse"),
    "run": ("fuse a model and run it", "_commands", "add_run"),
    "bench": ("time the kernels against their peers", "bench", "add_command"),
}
_EXTRAS = {"numpy": "onnx", "onnx": "onnx", "onnxruntime": "onnx", "torch": "torch"}


def _run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="fp8attn", description="FP8 attention on NVIDIA GPUs.")
    parser.add_argument("--version", action="version", version=f"fp8attn {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (summary, module, function) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            getattr(importlib.import_module(f"fp8attn.{module}"), function)(command)
    arguments = parser.parse_args(argv)
    status: int = arguments.run(arguments)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except (Error, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        message = f"this needs {error.name}: pip install 'fp8attn[{_EXTRAS[error.name]}]'"
    print("fp8attn: error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
