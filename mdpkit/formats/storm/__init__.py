"""This package has Storm build PRISM and JANI files. It needs the extra `storm`.

Storm runs in a process of its own, since it prints to standard output, cannot be interrupted, and
may abort. It hands the model over as a UMB file.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from mdpkit.core import progress
from mdpkit.errors import Diagnostic, MdpError, ModelError
from mdpkit.formats.common import PlainModel
from mdpkit.formats.umb.reading import read_umb

_BUILDER = Path(__file__).with_name("builder.py")

_RANGE_FLAG = "_OutOfBoundsBit"
"""The variable that Storm adds to check the ranges of the others."""


def read_with_storm(path: Path, constants: Mapping[str, Any], query: str | None) -> PlainModel:
    """Build a model under these constants. Its objective is the translation of `query`.

    `query` is a PRISM property, or the name of a property in a JANI file. Storm then explores
    only what that property depends on. With `None`, a JANI file's only property is taken, and
    with "", none.
    """
    if find_spec("stormpy") is None:
        hint = 'install it with `pip install "mdpkit[storm]"`, or export the model as a .umb file'
        raise MdpError(Diagnostic(f"reading {path} needs stormpy", help=hint))
    values = {name: _constant(name, value) for name, value in constants.items()}
    with TemporaryDirectory() as folder:
        job = {"path": str(path), "constants": values, "query": query, "folder": folder}
        progress.report("building with Storm")
        done = subprocess.run(
            [sys.executable, "-P", _BUILDER, json.dumps(job)], capture_output=True, check=False
        )
        if not (report := Path(folder, "report.json")).exists():
            said = (done.stdout + done.stderr).decode(errors="replace").splitlines()[-3:]
            message = f"Storm stopped with status {done.returncode} while building {path}"
            raise ModelError(Diagnostic(message, notes=tuple(said)))
        result = json.loads(report.read_text("utf-8"))
        if "fault" in result:
            cause, *notes = result["fault"].strip().expandtabs(2).splitlines()
            message = f"cannot load {path}: {cause}"
            raise ModelError(Diagnostic(message, notes=tuple(notes[:5]), help=result["help"]))
        plain = read_umb(Path(folder, "model.umb"), path)
    names = plain.mdp.names
    names = replace(names, variables=tuple(v for v in names.variables if v.name != _RANGE_FLAG))
    return plain._replace(mdp=replace(plain.mdp, names=names), objective=result["objective"])


def _constant(name: str, value: Any) -> bool | int | float:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, bool | int | float):
        raise MdpError(f"the constant `{name}` takes a number, true or false, not {value!r}")
    return value
