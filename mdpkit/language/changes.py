"""The worlds that a model passes through, as its `after` lines change the parameters."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from mdpkit.core.names import describe_value
from mdpkit.errors import ModelError
from mdpkit.language import program as core
from mdpkit.language.running.arithmetic import natural, truth
from mdpkit.language.running.values import Lists
from mdpkit.language.running.world import World


def worlds(world: World) -> Iterator[tuple[int, World]]:
    """The world at first, and each that `after` makes, with the step at which it begins."""
    program = world.program
    yield 0, world
    count = partial(natural, what="the number of steps")
    changes = [(int(world.value(change.steps, count)), change) for change in program.changes]
    for steps in sorted({steps for steps, _ in changes}):
        for change in (change for when, change in changes if when == steps):
            values = {text: world.value(value) for text, value in change.settings}
            world = World(program, {**world.given, **values})
        yield steps, world


def broken_assumption(world: World) -> ModelError | None:
    for test in world.program.assumptions:
        if not world.value(test, truth):
            shown = (
                f"{text} = {describe_value(world.python(world.value(each.constant))):.40}"
                for text, each in world.program.parameters.items()
                if each.constant in core.constants_in([test])
            )
            notes = [f"with {listing}"] if (listing := ", ".join(shown)) else []
            return test.at.error("the parameters break this assumption", *notes)
    return None


def check_same_states(first: World, later: World) -> None:
    """A change of the world may not change what the states are."""
    program = first.program
    shapes = [part for v in program.variables for part in (v.domain, v.length) if part]
    for shape in shapes:
        if _shape(first, shape) != _shape(later, shape):
            used = core.constants_in([shape])
            text, value = next(
                (text, value)
                for change in program.changes
                for text, value in change.settings
                if program.parameters[text].constant in used
            )
            raise value.at.error(f"`after` cannot change `{text}`, which shapes a domain")


def _shape(world: World, node: core.Expression) -> Any:
    value = world.value(node)
    is_range = isinstance(value, Lists) and value.pool is None
    return (int(value.starts), int(value.lengths), None) if is_range else world.python(value)
