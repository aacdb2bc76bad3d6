"""Writing a file so that a failure leaves the old one as it was."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from mdpkit.errors import MdpError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same name, which takes the place of `path` on success."""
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
