"""This module checks an output file, and writes it so that no input and no failure loses data."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory

from mdpkit.core.context import assigned
from mdpkit.errors import MdpError

PICTURES = (".png", ".svg", ".pdf")
EXPORTS = (".umb", ".csv")

_claims: ContextVar[dict[object, tuple[Path, str, bool]]] = ContextVar("claims")
"""For each file of the running command: its name, its role, and whether it is an output."""


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Make `claim` count, for the length of one command."""
    with assigned(_claims, {}):
        yield


def claim(path: Path, role: str, *, is_output: bool = False) -> None:
    """Record what a command uses a file for. Pipes and devices hold no data, so they do not count.

    Raises:
        MdpError: An output would have a second role, under this or any other name of the file.
    """
    if (claims := _claims.get(None)) is None:
        return
    key: object
    if os.path.isfile(path):  # noqa: PTH113
        key = path.stat().st_dev, path.stat().st_ino
    elif is_output and not path.exists():
        key = path.resolve()
    else:
        return
    if key in claims:
        other_path, other_role, is_other_output = claims[key]
        if is_output:
            raise MdpError(f"cannot write {path}: it is {other_role}")
        if is_other_output:
            raise MdpError(f"cannot write {other_path}: it is {role}")
    claims.setdefault(key, (path, role, is_output))


def check_name(path: str | os.PathLike[str], *suffixes: str) -> str:
    """Return a file's suffix in lower case. If `suffixes` are given, it must be one of them."""
    if not isinstance(path, str | os.PathLike):
        raise MdpError(f"expected the path of a file to write, not {type(path).__name__}")
    if (suffix := Path(path).suffix.lower()) not in suffixes and suffixes:
        choice = ", ".join(suffixes[:-1]) + " or " * (len(suffixes) > 1) + suffixes[-1]
        raise MdpError(f"cannot write {path}: its name must end in {choice}")
    return suffix


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, whose contents reach `path` only on success.

    A file is replaced in one step. A pipe, a device or a stream of this process, such as
    /dev/stdout, is written to where it stands.
    """
    suffix = check_name(path)
    try:
        stream = _stream_at(Path(path))
        with _sending(stream, suffix) if stream else _renaming(Path(path), suffix) as scratch:
            yield scratch
    except BrokenPipeError:
        raise
    except OSError as error:
        raise MdpError(f"cannot write {path}: {error.strerror or error}") from None


def _stream_at(path: Path) -> int | Path | None:
    """Return the open descriptor, the pipe or the device that a path names, or None for a file."""
    if not path.exists():
        return None
    numbered = [int(path.name)] if path.parent.name == "fd" and path.name.isdecimal() else []
    for descriptor in *numbered, 1, 2:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None if path.is_file() else path


@contextmanager
def _sending(stream: int | Path, suffix: str) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield (scratch := Path(folder, f"output{suffix}"))
        sys.stdout.flush()
        target = os.dup(stream) if isinstance(stream, int) else stream
        with scratch.open("rb") as written, open(target, "wb") as file:  # noqa: PTH123
            shutil.copyfileobj(written, file)


@contextmanager
def _renaming(path: Path, suffix: str) -> Iterator[Path]:
    # On Windows, a file keeps the permissions of the folder in which it was made.
    target = path.resolve()
    scratch = target.with_name(f".mdpkit-{os.urandom(8).hex()}{suffix}")
    scratch.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    try:
        yield scratch
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
