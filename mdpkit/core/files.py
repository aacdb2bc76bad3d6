"""Writing a file under a fit name, and so that a failure leaves the old one as it was."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from mdpkit.errors import MdpError

PICTURES = (".png", ".svg", ".pdf")
EXPORTS = (".umb", ".csv")


def check_name(path: str | os.PathLike[str], *suffixes: str) -> str:
    """The suffix of a file to write, in lower case. If `suffixes` are given, it is one of them."""
    if not isinstance(path, str | os.PathLike):
        raise MdpError(f"expected the path of a file to write, not {type(path).__name__}")
    if (suffix := Path(path).suffix.lower()) not in suffixes and suffixes:
        choice = ", ".join(suffixes[:-1]) + " or " * (len(suffixes) > 1) + suffixes[-1]
        raise MdpError(f"cannot write {path}: its name must end in {choice}")
    return suffix


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same name, which takes the place of `path` on success."""
    check_name(path)
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():
            # A pipe or a device has nothing to lose, and must not be replaced.
            yield Path(path)
            return
        with TemporaryDirectory(dir=target.parent, prefix=".mdpkit-") as folder:
            scratch = Path(folder, Path(path).name)
            yield scratch
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as error:
        raise MdpError(f"cannot write {path}: {error.strerror or error}") from None
