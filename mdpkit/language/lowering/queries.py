"""The terms with which a property asks about the solution."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mdpkit.errors import counted, did_you_mean
from mdpkit.language import program as core
from mdpkit.language.lowering.scope import Locals
from mdpkit.language.reading import tree

if TYPE_CHECKING:
    from mdpkit.language.lowering.expressions import Expressions

TERMS = ("value", "start_value", "q", "optimal")


def lower(expressions: Expressions, call: tree.Call, names: Locals) -> core.Expression:
    if call.name.text in ("q", "optimal"):
        given = expressions.scope.match(call, ["action"])
        return _of_action(expressions, call, given["action"], names) if given else _of(call)
    return _with_changes(expressions, call, names)


def _of(call: tree.Call) -> core.Query:
    return core.Query(call.at, call.name.text)


def _with_changes(expressions: Expressions, call: tree.Call, names: Locals) -> core.Expression:
    scope, term = expressions.scope, call.name.text
    if call.arguments:
        return scope.report(call.arguments[0].at, f"`{term}` takes changes, as in `{term}(x = 1)`")
    known, what = scope.parameters, "parameter"
    if term == "value":
        known, what = known + scope.variables, "variable or parameter"
    changes = {}
    for name, value in call.keywords:
        if name.text not in known:
            hint = did_you_mean(name.text, known)
            scope.report(name.at, f"there is no {what} `{name.text}`", hint)
        if name.text in changes:
            scope.report(name.at, f"`{name.text}` is changed twice")
        changes[name.text] = expressions.lower(value, names)
    return _of(call)._replace(changes=tuple(changes.items()))


def _of_action(
    expressions: Expressions, call: tree.Call, action: tree.Expression, names: Locals
) -> core.Expression:
    """`q(wait)`, `q(order(3))`, or `q(d)` where the value of `d` is a label."""
    scope = expressions.scope
    name = action.name if isinstance(action, tree.Call) else action
    if isinstance(name, tree.Name) and name.text in scope.actions and name.text not in names:
        given = action.arguments if isinstance(action, tree.Call) else ()
        declared = scope.actions[name.text]
        count = len(declared.choices) if isinstance(declared, tree.Action) else 0
        if len(given) != count or (isinstance(action, tree.Call) and action.keywords):
            wanted = counted(count, "argument")
            return scope.report(action.at, f"the action `{name.text}` takes {wanted}, in order")
        arguments = tuple(expressions.lower(argument, names) for argument in given)
        return _of(call)._replace(action=name.text, arguments=arguments)
    computed = {*names, *scope.values, *scope.calls, "turn"}
    if isinstance(name, tree.Name) and name.text not in computed:
        hint = did_you_mean(name.text, scope.actions)
        return scope.report(name.at, f"there is no action `{name.text}`", hint)
    return _of(call)._replace(arguments=(expressions.lower(action, names),))
