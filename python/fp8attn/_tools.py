"""The commands ``fp8attn-opt``, ``fp8attn-compile`` and ``fp8attn-run``."""

import functools
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from fp8attn._library import wheel_ptxas


def _become(name: str) -> NoReturn:
    library = Path(__file__).with_name("libfp8attn.so")
    # In a checkout, it is a link into build/lib.
    root = library.resolve().parents[1] if library.is_symlink() else library.parent
    tool = root / "bin" / name
    if ptxas := wheel_ptxas():
        os.environb[b"FP8ATTN_PTXAS"] = ptxas
    # Python ignores it, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execv(tool, [name, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{name}: error: cannot run {tool}: {error.strerror}")


run_opt = functools.partial(_become, "fp8attn-opt")
run_compile = functools.partial(_become, "fp8attn-compile")
run_run = functools.partial(_become, "fp8attn-run")
