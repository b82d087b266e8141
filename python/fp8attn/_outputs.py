"""Writing files without damaging an input, or an earlier output."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fp8attn._errors import Error

StrPath = str | os.PathLike[str]


def check_output(path: StrPath, sources: set[Path]) -> None:
    if not Path(path).absolute().parent.is_dir():
        raise Error(f"cannot write {path}: its directory does not exist")
    if os.path.exists(path):
        if not os.path.isfile(path):
            raise Error(f"cannot write {path}: it is not a regular file")
        if any(source.exists() and source.samefile(path) for source in sources):
            raise Error(f"cannot write {path}: it is an input; choose another name")


@contextlib.contextmanager
def replace_atomically(path: StrPath, sources: set[Path]) -> Iterator[BinaryIO]:
    check_output(path, sources)
    target = Path(path).resolve()
    temporary = target.with_name(f".fp8attn-{secrets.token_hex(8)}")
    try:
        with open(temporary, "xb") as file:
            if target.exists():
                os.chmod(temporary, target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
