"""`Scope` holds what a model declares, by name, and the faults found in its use of names."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from mdpkit.core.grid import DIRECTIONS
from mdpkit.core.source import Place
from mdpkit.errors import Diagnostic, ModelError, counted
from mdpkit.language import program as core
from mdpkit.language.evaluation import values
from mdpkit.language.syntax import tree

T = TypeVar("T")

Locals: TypeAlias = Mapping[str, str]
"""The slot of each local that is in sight."""

_MOST_FINDINGS = 20


class Scope:
    """Values, calls, actions, policies and amounts each have a namespace.

    `symbols` numbers the names in sets. `amounts` is filled once all actions are lowered.
    """

    def __init__(self) -> None:
        self.values: dict[str, tree.Parameter | tree.Definition | tree.Variable | Place] = {}
        self.calls: dict[str, tree.Definition | tree.Procedure] = {}
        self.actions: dict[str, tree.Action | Place] = {}
        self.policies: dict[str, tree.Policy] = {}
        self.amounts: tuple[str, ...] = ()
        self.symbols = {name: number for number, name in enumerate(DIRECTIONS)}
        self.unused_directions = set(DIRECTIONS)
        self.findings: dict[tuple[Place, str], Diagnostic] = {}
        self.locals: list[str] = []

    def declare(self, namespace: dict[str, Any], name: tree.Name, what: Any) -> None:
        """Add a name. `what` is its declaration, or the place of whatever implies one."""
        if (first := namespace.setdefault(name.text, what)) is not what:
            line = (first if isinstance(first, Place) else first.name.at).span.line
            self.report(name.at, f"`{name.text}` is already declared, on line {line}")

    def is_variable(self, name: str) -> bool:
        return isinstance(self.values.get(name), tree.Variable | Place)

    @property
    def variables(self) -> list[str]:
        return list(filter(self.is_variable, self.values))

    @property
    def parameters(self) -> list[str]:
        return [name for name, each in self.values.items() if isinstance(each, tree.Parameter)]

    def check_distinct(self, arguments: Sequence[tree.Name]) -> None:
        for position, (at, text) in enumerate(arguments):
            if any(text == earlier.text for earlier in arguments[:position]):
                self.report(at, f"there are two arguments `{text}`")

    def new_slot(self, name: str) -> str:
        """Return a slot for a local, which no other local shares."""
        self.locals.append(name)
        return f"{name}#{len(self.locals)}"

    def intern(self, text: str) -> values.Value:
        """Return the integer or the name that a table or a quoted text means."""
        if is_integer(text):
            return np.int64(text)
        self.unused_directions.discard(text)
        return values.name(self.symbols.setdefault(text, len(self.symbols)))

    def declare_symbols(self, declaration: tree.Declaration | tree.Expression) -> None:
        """Make each undeclared name in a set a value, unless the set only serves an `in`."""
        parts = list(core.nodes(declaration))
        taken = {*self.values, *(name.text for node in parts for name in _names_bound_by(node))}
        operations = [node for node in parts if isinstance(node, tree.Operation)]
        tested = {id(each.operands[1]) for each in operations if each.operator.endswith("in")}
        for operation in operations:
            for member in () if id(operation) in tested else _named_members(operation):
                if isinstance(member, tree.Quoted) or member.text not in taken:
                    self.intern(member.text)
        if isinstance(declaration, tree.Variable):
            self._check_members(_named_members(declaration.domain))

    def _check_members(self, members: Sequence[tree.Name | tree.Quoted]) -> None:
        """Refuse a parameter `rain` in `{sun, rain}`, where it would stand for its number."""
        if any(member.text not in self.values for member in members):
            for member in members:
                declared = self.values.get(member.text)
                if isinstance(member, tree.Name) and isinstance(declared, tree.Parameter):
                    message = f"`{member.text}` is a parameter, so it cannot also be a name here"
                    self.report(member.at, message, "rename one of the two")

    def report(self, at: Place, message: str, help: str | None = None) -> core.Literal:
        """Note a fault, and give a stand-in so that the search for others can go on."""
        self.findings[at, message] = at.finding(message, help=help)
        if len(self.findings) >= _MOST_FINDINGS:
            self.raise_findings()
        return core.Literal(at, np.int64(0))

    def raise_findings(self) -> None:
        """Raise one `ModelError` with all faults reported so far, if there are any."""
        if self.findings:
            ordered = sorted(self.findings.items(), key=lambda item: item[0][0].start)
            raise ModelError(*(finding for _, finding in ordered))

    def match(
        self,
        call: tree.Call,
        required: Sequence[str],
        optional: Sequence[str] = (),
        named: Sequence[str] = (),
    ) -> dict[str, tree.Expression] | None:
        """Return the arguments of a call by name, in the order of the signature, if they fit it.

        The `named` ones are optional, and can be given only by name.
        """
        placed = (*required, *optional)
        names, shown = (*placed, *named), (*placed, *(f"{name}=..." for name in named))
        usage = f"write `{call.name.text}({', '.join(shown)})`"
        usage = usage.replace(", max)", ", max=m)").replace(", on)", ", on=lo..hi)")
        usage = usage.replace("uniform(values)", "uniform(lo..hi)")
        if len(call.arguments) > len(placed):
            takes = f"takes {counted(len(placed), 'argument')}, not {len(call.arguments)}"
            self.report(call.at, f"`{call.name.text}` {takes}", usage)
            return None
        given = dict(zip(placed, call.arguments, strict=False))
        for name, value in call.keywords:
            if name.text in given or name.text not in names:
                fault = "is given twice" if name.text in given else "is unknown"
                self.report(name.at, f"the argument `{name.text}` {fault}", usage)
                return None
            given[name.text] = value
        for name_text in required:
            if name_text not in given:
                self.report(call.at, f"`{call.name.text}` needs its argument `{name_text}`", usage)
                return None
        return {name: given[name] for name in names if name in given}


class Lowerer(Protocol):
    """What grids, objectives and queries need of `Expressions`, which in turn calls them."""

    scope: Scope

    def lower(self, node: tree.Expression, names: Locals) -> core.Expression: ...
    def constant(self, node: tree.Expression, what: str) -> core.Expression: ...
    def once(self, key: Hashable, name: tree.Name, lower: Callable[[], T]) -> T | None: ...


def is_integer(text: str) -> bool:
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text))


def _named_members(node: tree.Expression) -> list[tree.Name | tree.Quoted]:
    match node:
        case tree.Operation(_, "set", (tree.Operation(_, _, members),)):
            return [member for member in members if isinstance(member, tree.Name | tree.Quoted)]
    return []


def _names_bound_by(node: Any) -> Iterable[tree.Name]:
    if isinstance(node, tree.Binding | tree.Assign | tree.For | tree.Clause):
        return (node.name,)
    return node.signature or () if isinstance(node, tree.Definition | tree.Procedure) else ()
