"""What the commands do with a .pt2 file. Torch is imported only to change or run its program."""

from pathlib import Path
from typing import TYPE_CHECKING

from fp8attn._aten.archive import Archive
from fp8attn._commands import Arrays, Options, Run
from fp8attn._graph import Explanation
from fp8attn._outputs import check_output

if TYPE_CHECKING:
    from fp8attn.fx._files import ProgramFile


def _load(path: Path, options: Options, output: Path | None = None) -> "ProgramFile":
    if output:
        check_output(output, files(path))
    archive = Archive(path)
    from fp8attn.fx._files import ProgramFile

    return ProgramFile(archive, options)


def files(path: Path) -> set[Path]:
    return {path}


def explain(path: Path, options: Options) -> Explanation:
    if options.calibration:
        return _load(path, options).explain()
    return Archive(path).explain(options.recipe, options.target)


def fuse(path: Path, output: Path, options: Options) -> Explanation:
    return _load(path, options, output).fuse(output)


def insert_quantizers(path: Path, output: Path, options: Options) -> Explanation:
    return _load(path, options, output).insert_quantizers(output)


def run(path: Path, inputs: Arrays, options: Options, check: bool) -> Run:
    return _load(path, options).run(inputs, check)
