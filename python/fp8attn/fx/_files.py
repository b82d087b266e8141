"""The program of a .pt2 file, loaded by torch."""

import os
import sys
import warnings
from pathlib import Path

import torch
from torch.export.passes import move_to_device_pass
from torch.export.pt2_archive._package import load_pt2

from fp8attn import _arrays
from fp8attn._aten.archive import Archive
from fp8attn._commands import Arrays, Options, Run
from fp8attn._errors import Error
from fp8attn._graph import Explanation
from fp8attn._outputs import replace_atomically
from fp8attn.fx import _insert, _program, _stand_ins
from fp8attn.fx._execute import execute
from fp8attn.fx._rewrite import Rewrite


class ProgramFile:
    def __init__(self, archive: Archive, options: Options) -> None:
        self.archive, self.path, self.options = archive, archive.path, options
        # Torch warns of its own way of reading and writing weights.
        warnings.filterwarnings("ignore", module="torch.export.pt2_archive")
        try:
            _stand_ins.define_missing(archive)
            # ``torch.export.load`` would hide the reason for a failure.
            contents = load_pt2(str(self.path))
            self.program, self.extra_files = (
                contents.exported_programs["model"],
                contents.extra_files,
            )
        except Error:
            raise
        except Exception as error:  # They have no other base in common.
            reason = str(error).strip().rpartition("\n")[2][:400]
            raise Error(
                f"torch cannot load {self.path}: {type(error).__name__}: {reason}"
            ) from None

    def _analyse(self, insert: bool = False) -> _program.Analysis:
        """Makes the program functional, and inserts the quantizers that the options ask for."""
        try:
            options, self.program = self.options, _program.functional(self.program)
        except Error as error:
            # Torch appends the node that it was running.
            raise Error(str(error).partition("\n")[0]) from None
        analysis = _program.analyse(self.program, options.recipe, options.target)
        if options.recipe and (insert or options.calibration):
            self._check_flat(analysis, "quantizers cannot be inserted")
            _insert.insert_quantizers(
                self.program, *analysis[0], options.recipe, options.calibration
            )
            analysis = _program.analyse(
                self.program, None if insert else options.recipe, options.target
            )
        return analysis

    def _check_flat(self, analysis: _program.Analysis, what: str) -> None:
        if _program.summarise(analysis[1:]).fusions:
            raise Error(f"{self.path} has an attention inside control flow, where {what}")

    def _accept(self, analysis: _program.Analysis) -> Explanation:
        found = _program.summarise(analysis)
        if self.options.require_fused:
            found.require_fused()
        return found

    def _save(self, output: Path) -> None:
        self.program.validate()
        with replace_atomically(output, {self.path}) as file:
            torch.export.save(self.program, file, extra_files=self.extra_files)

    def explain(self) -> Explanation:
        return _program.summarise(self._analyse())

    def fuse(self, output: Path) -> Explanation:
        found = self._accept(analysis := self._analyse())
        _program.rewrite(self.program, analysis)
        self._save(output)
        return found

    def insert_quantizers(self, output: Path) -> Explanation:
        found = self._accept(self._analyse(insert=True))
        self._save(output)
        return found

    def run(self, inputs: Arrays, check: bool) -> Run:
        if check and "fp8attn.captured" in self.archive.ops:
            raise Error(f"{self.path} is already fused: --check needs the original model")
        if torch.cuda.is_available():
            self.program = move_to_device_pass(self.program, f"cuda:{torch.cuda.current_device()}")
        found = self._accept(analysis := self._analyse())
        if not torch.cuda.is_available() and any(x.fused for x in found.attentions):
            target = os.environ["FP8ATTN_SIMULATE"] = (
                os.environ.get("FP8ATTN_SIMULATE") or self.options.target
            )
            print(
                f"fp8attn: there is no GPU, so attention runs on the {target} simulator",
                file=sys.stderr,
            )
        if not check:
            _program.rewrite(self.program, analysis)
            return Run(found, execute(self.program, inputs)[0])

        # The attentions' own nodes stay, since the graph is not cleaned up.
        self._check_flat(analysis, "it cannot be checked")
        edit = Rewrite(analysis[0][0])
        probes = [
            (x, edit.fuse(x.fusion, _arrays.checked_values(x)))
            for x in found.attentions
            if x.fusion
        ]
        outputs, seen = execute(
            self.program, inputs, [node for _, nodes in probes for node in nodes]
        )
        return Run(
            found, outputs, [_arrays.check(x, *map(seen.__getitem__, nodes)) for x, nodes in probes]
        )
