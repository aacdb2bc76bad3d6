"""`Model` holds a text that has been parsed and checked, and compiles it as often as needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from mdpkit import limits
from mdpkit.core.mdp import MDP
from mdpkit.core.source import Place, Source
from mdpkit.errors import Diagnostic, LimitError, MdpError, warn
from mdpkit.language import parameters
from mdpkit.language import program as core
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.compiler import Dynamics, compile_worlds
from mdpkit.language.exploration.reuse import Recompiler, reward_parameters
from mdpkit.language.lowering.declarations import lower
from mdpkit.language.lowering.objectives import lower_objective
from mdpkit.language.parameters import EvaluatedParameter
from mdpkit.language.review import uncounted_measures
from mdpkit.language.syntax import tree
from mdpkit.language.syntax.parser import parse_expression, parse_model, parse_objective

_LONGEST_CACHED = 100_000


@lru_cache(maxsize=8)
def _parsed(path: str, text: str, nesting: int) -> tuple[Source, tuple[tree.Declaration, ...]]:
    """Parse a text, once for all the times that a loop loads it with other parameters.

    The parser obeys the limit on `nesting`, which is therefore part of the cache's key.
    """
    source = Source(path, text)
    return source, parse_model(source)


@contextmanager
def _refusing_exhaustion() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise LimitError("this model needs more memory than the machine has free") from None
    except RecursionError:
        hint = "shorten its longest chain of `let`s, calls or operators"
        raise LimitError(Diagnostic("this model is nested too deeply", help=hint)) from None


class Model:
    """A parsed and checked model, with the contents of the files that it names.

    A pickled copy therefore needs no files.

    Args:
        text: A model in the `.mdp` language.
        path: What messages call the text.
        folder: Where its maps, tables and data files are.

    Raises:
        ModelError: The text has a syntax error, misuses a name, or names an unreadable file.
        LimitError: The text or one of its files is past a stated limit.
    """

    def __init__(self, text: str, *, path: str = "<text>", folder: Path = Path()) -> None:
        if not isinstance(text, str):
            raise MdpError(f"a model's text must be a string, not {type(text).__name__}")
        with _refusing_exhaustion():
            parse = _parsed if len(text) < _LONGEST_CACHED else _parsed.__wrapped__
            source, declarations = parse(path, text, limits.NESTING.value)
            self.path, self.text = path, source.text
            self.program, self._expressions = lower(Place(source, 0, 0), declarations, folder)
        self._has_warned = False
        self._last: tuple[core.Program, str | None, Recompiler] = self.program, None, Recompiler()

    @classmethod
    def read(cls, path: Path) -> Model:
        """Return the model in a file. The files that it names are relative to that one.

        Args:
            path: A `.mdp` file.

        Raises:
            ModelError: The file cannot be read, or is no model.
        """
        return cls(Source.read(path).text, path=str(path), folder=path.parent)

    @cached_property
    def parameters(self) -> tuple[EvaluatedParameter, ...]:
        """The parameters, in the order declared."""
        return tuple(parameters.describe(self._defaults, name) for name in self.program.parameters)

    @property
    def properties(self) -> tuple[core.Property, ...]:
        """The claims that `verify` checks, in the order declared."""
        return self.program.properties

    @cached_property
    def reward_parameters(self) -> frozenset[str]:
        """The parameters on which no state, action or probability depends."""
        return reward_parameters(self.program)

    def world(self, params: Mapping[str, Any] | None = None) -> World:
        """Return the program under some parameters, in which expressions can be evaluated.

        Args:
            params: Parameters by name. The others keep their defaults.

        Raises:
            ModelError: A parameter is unknown, or its value is of the wrong kind.
        """
        return World(self.program, parameters.settings(self._defaults, params))

    def admits(self, params: Mapping[str, Any] | None = None) -> bool:
        """Return whether some parameters meet every `assume`, also after each `after` line.

        Args:
            params: Parameters by name. The others keep their defaults.

        Raises:
            ModelError: A parameter is unknown, or its value is of the wrong kind.
        """
        worlds = parameters.worlds(self.world(params))
        return not any(parameters.broken_assumption(world) for _, world in worlds)

    def compile(
        self,
        params: Mapping[str, Any] | None = None,
        objective: str | None = None,
        dynamics: Dynamics | None = None,
    ) -> MDP:
        """Explore the reachable states, and build their transitions and rewards.

        If only `reward_parameters` differ from the last call's, its transitions are shared.

        Args:
            params: Parameters by name. The others keep their defaults.
            objective: A text such as "maximize average", which replaces the model's objective.
            dynamics: Another way to build the transitions, as on a cluster. Nothing is shared then.

        Returns:
            The compiled model.

        Raises:
            ModelError: The parameters break an assumption, or a reachable state has a fault.
            LimitError: The model is past a stated limit.
        """
        with _refusing_exhaustion():
            goal = self.objective(objective)
            if (table := self.program.table) and not self._has_warned:
                self._has_warned = True
                for finding in uncounted_measures(table, goal):
                    warn(finding)
            worlds = []
            for steps, world in parameters.worlds(self.world(params)):
                if error := parameters.broken_assumption(world):
                    raise error
                worlds.append((steps, world))
            for _, world in worlds[1:]:
                parameters.check_same_states(worlds[0][1], world)
            return compile_worlds(worlds, goal, dynamics=dynamics or self._recompiler(objective))

    def _recompiler(self, objective: str | None) -> Recompiler:
        """Return the last call's recompiler, unless the program or the objective has changed."""
        program, text, _ = self._last
        if program is not self.program or text != objective:
            self._last = self.program, objective, Recompiler()
        return self._last[2]

    def objective(self, text: str | None = None) -> core.Objective:
        """Return an objective, lowered in the model's names.

        Args:
            text: A text such as "maximize average". By default it is the model's own objective.

        Raises:
            ModelError: The text is no objective, or none is given and the model has none.
        """
        if text is None:
            if self.program.objective is None:
                end = len(self.text.rstrip())
                hint = "add one, such as `maximize total` or `minimize discounted(0.9)`"
                at = Place(self.program.at.source, end, end)
                raise at.error("this model has no objective", help=hint)
            return self.program.objective
        check_objective_text(text)
        expressions = self._expressions.fork()
        objective = lower_objective(expressions, parse_objective(Source("objective", text).whole))
        expressions.scope.raise_findings()
        return objective

    @cached_property
    def _defaults(self) -> World:
        return World(self.program, {})

    def __repr__(self) -> str:
        return f"<Model {self.path}>"


def check_objective_text(text: object) -> None:
    """Refuse an argument `objective` that is neither a text nor None."""
    if not isinstance(text, str | None):
        hint = "for an object, call `with_objective` on the loaded model"
        message = f'objective takes text such as "maximize average", not {text!r}'
        raise MdpError(Diagnostic(message, help=hint))


def parse_constant(text: str, origin: str) -> Any:
    """Return the number, bool or list that a text spells. A bare word stays text.

    Args:
        text: A constant expression, as in `--set`.
        origin: What messages call the text.

    Raises:
        ModelError: The text is no constant expression.
    """
    source = Source(origin, text)
    with _refusing_exhaustion():
        node = parse_expression(source.whole)
        if isinstance(node, tree.Name | tree.Quoted):
            return node.text
        declaration = tree.Parameter(tree.Name(node.at, origin), node, None)
        program, _ = lower(source.whole, [declaration], Path())
        return parameters.describe(World(program, {}), origin).default
