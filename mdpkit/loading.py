"""This module loads an `MDP` from a path, from the name of a bundled model, or from a text."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Arrival
from mdpkit.core.rows import owners
from mdpkit.core.source import Source
from mdpkit.errors import Diagnostic, MdpError, ModelError, did_you_mean, warn
from mdpkit.formats.common import PlainModel
from mdpkit.language.lowering.liveness import earns_in
from mdpkit.language.model import Model, check_objective_text
from mdpkit.language.plain import apply_objective
from mdpkit.language.review import without_effect
from mdpkit.resources import bundled_models

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv"), "table"),
    **dict.fromkeys((".umb", ".umb.gz", ".umb.xz"), "umb"),
    **dict.fromkeys((".prism", ".nm", ".pm", ".sm", ".jani"), "storm"),
    **dict.fromkeys((".tra", ".drn"), "explicit"),
}
"""By the end of a file's name. Cassandra's format shares ours, and is known by its first line."""

_CASSANDRA = re.compile(
    rb"(?:\xef\xbb\xbf|\s|#[^\r\n]*+)*+(?:discount|values|states|actions|observations)\s*:"
)


def load(
    model: str | os.PathLike[str],
    *,
    params: Mapping[str, Any] | None = None,
    objective: str | None = None,
    client: Any = None,
) -> MDP:
    """Load a model from a file, or a bundled model by its name.

    A `ModelWarning` says if part of the file does not count, or probably means something else.

    Args:
        model: A bundled model, or the path of a `.mdp` file, a table (`.csv`, `.tsv`), a UMB file,
            a file in Cassandra's format, or a PRISM or JANI file, which need the extra `storm`.
        params: Parameters by name, or the constants of a PRISM or JANI file.
        objective: A text such as "maximize average", which replaces the file's objective. For
            PRISM and JANI it may also be a property, such as 'Pmax=? [F "done"]'.
        client: A `distributed.Client`, on whose workers the pairs and transitions are then kept.

    Returns:
        The compiled model.

    Raises:
        ModelError: The file cannot be read, or describes no MDP.
        LimitError: The model is past a stated limit.
    """
    path = locate(model)
    kind = _format_of(path)
    if kind is not None and client is not None:
        raise MdpError(f"a cluster compiles only mdpkit's language, in which {path} is not written")
    if kind is None or (params and kind != "storm"):
        return compile_model(read(path), params, objective, client)
    check_objective_text(objective)
    if kind == "table":
        return _load_table(path, objective)
    is_property = kind == "storm" and not re.match(r"\s*m(ax|in)imi[sz]e\b", objective or "")
    plain = _read_plain(kind, path, params or {}, objective if is_property else "")
    return _with_objective(plain, None if is_property else objective, path)


def compile_model(
    model: Model,
    params: Mapping[str, Any] | None = None,
    objective: str | None = None,
    client: Any = None,
) -> MDP:
    """Compile a model as `load` does, with a warning about each part that does not count."""
    if client is None:
        mdp = model.compile(params, objective)
    else:
        from mdpkit.cluster import compile_on

        mdp = compile_on(client, model, params, objective)
    for finding in without_effect(mdp, model.world(params), model.objective(objective)):
        warn(finding)
    if (table := model.program.table) and _earns_nothing(model, mdp, objective):
        source = table.mentions[0].source
        warn(_nothing_earns(source.path, is_inline=source is model.program.at.source))
    return mdp


def _format_of(path: Path) -> str | None:
    """Return the format of a file that is no model in our language."""
    for suffix, kind in _FORMATS.items():
        if path.name.lower().endswith(suffix):
            return kind
    # A pipe can be read only once.
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return "cassandra" if _CASSANDRA.match(file.read(1 << 16)) else None
    return None


def _read_plain(
    kind: str, path: Path, constants: Mapping[str, Any], query: str | None
) -> PlainModel:
    """Read another tool's file. Each reader is imported only when it is needed."""
    if kind == "umb":
        from mdpkit.formats.umb.reading import read_umb

        return read_umb(path)
    if kind == "cassandra":
        from mdpkit.formats.cassandra import read_cassandra

        return read_cassandra(Source.read(path))
    if kind == "storm":
        from mdpkit.formats.storm import read_with_storm

        return read_with_storm(path, constants, query)
    hint = "load its PRISM or JANI source, or have PRISM or Storm export a .umb file"
    raise ModelError(Diagnostic(f"mdpkit does not read {path.suffix} files", help=hint))


def _with_objective(plain: PlainModel, objective: str | None, path: Path) -> MDP:
    """Return the model with this objective, or with its own, which must say what a step earns."""

    def unclear(fault: str, example: str) -> ModelError:
        known = {"labels": plain.labels, "reward structures": plain.mdp.amounts}
        notes = tuple(f"its {kind}: {', '.join(names)}" for kind, names in known.items() if names)
        hint = f'say what to solve, as in --objective "maximize {example}"'
        return ModelError(Diagnostic(f"{path} {fault}", notes=notes, help=hint))

    if (text := plain.objective if objective is None else objective) is None:
        raise unclear("has no objective", "reach(LABEL)")
    mdp, goal = apply_objective(plain.mdp, text, plain.labels)
    if not (plain.has_rewards or "reward" in goal.arguments or mdp.objective.is_probability):
        fault = f"has {len(plain.mdp.amounts)} reward structures, and the objective names none"
        raise unclear(fault, "total(reward=NAME, until=LABEL)")
    if objective is None and plain.never_is_inf and isinstance(mdp.objective, Arrival):
        return mdp.with_objective(replace(mdp.objective, never_is_inf=True))
    return mdp


def _load_table(path: Path, objective: str | None) -> MDP:
    quote = "'" if '"' in path.name else '"'
    model = Model(f"table file {quote}{path.name}{quote}", path=str(path), folder=path.parent)
    if objective is None:
        hint = 'give one, as in --objective "maximize discounted(0.9)"'
        raise ModelError(Diagnostic(f"a table such as {path} has no objective", help=hint))
    mdp = model.compile(None, objective)
    if _earns_nothing(model, mdp, objective):
        raise ModelError(_nothing_earns(path, is_inline=False))
    for finding in without_effect(mdp, model.world(), model.objective(objective)):
        warn(finding)
    if mdp.names.end is not None and (target := mdp.objective.target) is not None:
        is_entered = mdp.transitions.T @ (~target[owners(mdp.offsets)]) > 0
        if target.any() and not (target & is_entered).any():
            message = f"no step of {path} leads to the target: one that is done leads to `end`"
            hint = "delete the rows of the target, so that those steps end in it"
            raise ModelError(Diagnostic(message, help=hint))
    return mdp


def _earns_nothing(model: Model, mdp: MDP, objective: str | None) -> bool:
    """Return whether the objective sums rewards, of which the model has not even one that is 0."""
    if mdp.objective.is_probability or mdp.objective.final is not None or mdp.rewards.any():
        return False
    is_weighted = any(earn.weight for earn in earns_in(model.program.actions))
    return not is_weighted and "reward" not in model.objective(objective).arguments


def _nothing_earns(path: object, is_inline: bool) -> Diagnostic:
    how = "give a row a `reward` or `cost`" if is_inline else "add a column `reward` or `cost`"
    hint = f"{how}, or ask for a probability: `maximize reach(...)`"
    return Diagnostic(f"nothing in {path} earns or costs anything", help=hint)


def loads(
    text: str,
    *,
    params: Mapping[str, Any] | None = None,
    objective: str | None = None,
    client: Any = None,
) -> MDP:
    """Load a model from its text. The files that it names are relative to the working folder.

    Args:
        text: A model in the `.mdp` language.
        params: Parameters by name.
        objective: A text such as "maximize average", which replaces the model's objective.
        client: A `distributed.Client`, on whose workers the pairs and transitions are then kept.

    Returns:
        The compiled model.

    Raises:
        ModelError: The text describes no MDP.
        LimitError: The model is past a stated limit.
    """
    return compile_model(Model(text), params, objective, client)


def read(model: str | os.PathLike[str]) -> Model:
    """Parse and check a model, to compile it as often as needed.

    Args:
        model: A bundled model, or the path of a `.mdp` file.

    Returns:
        The model, whose `compile` gives an `MDP` for any parameters.

    Raises:
        ModelError: The file cannot be read, has a syntax error or misuses a name.
        MdpError: The file is a table or another tool's.
    """
    if is_compiled(path := locate(model)):
        message = f"{path} has no parameters or properties"
        hint = "use the `.mdp` file that it came from"
        if _format_of(path) == "storm":
            message = f"{path} is not in mdpkit's language, which this needs"
            hint = "load it once for each value of its constants"
        raise MdpError(Diagnostic(message, help=hint))
    return Model.read(path)


def is_compiled(path: Path) -> bool:
    """Return whether a file is a table or another tool's, with no `.mdp` program behind it."""
    return _format_of(path) is not None


def locate(model: str | os.PathLike[str]) -> Path:
    """Return the path itself if there is such a file, or else that of the bundled model."""
    if isinstance(model, MDP):
        message = (
            "this needs the model's file: a loaded model has lost its parameters and properties"
        )
        raise MdpError(Diagnostic(message, help="give the path or the name that `load` was given"))
    if not isinstance(model, str | os.PathLike):
        raise MdpError(f"expected a path or the name of a bundled model, not {model!r}")
    name, bundled = os.fspath(model), bundled_models()
    if "\n" in name:
        hint = "use `loads` for a model's text"
        raise MdpError(Diagnostic("this is a text, not a path", help=hint))
    if os.path.exists(name) and not (name in bundled and os.path.isdir(name)):  # noqa: PTH110, PTH112
        return Path(name)
    if name in bundled:
        return bundled[name]
    beside = [str(path) for path in Path(name).parent.glob("*.mdp")] if len(name) < 256 else []
    hint = did_you_mean(name, [*bundled, *beside]) or "`mdpkit examples` lists the bundled models"
    raise ModelError(Diagnostic(f"there is no file or bundled model `{name}`", help=hint))
