"""This module chooses the settings of the parameters to try, and shrinks one that fails.

Hypothesis shrinks only what it drew itself, and most failures show at the defaults or a corner.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from typing import Any, TypeAlias

from hypothesis import reject
from hypothesis import strategies as st

from mdpkit.errors import ModelError
from mdpkit.language import EvaluatedParameter, Model
from mdpkit.language import program as core
from mdpkit.language.parameters import describe
from mdpkit.testing.isolation import search

Setting: TypeAlias = dict[str, Any]

_ALL_CORNERS = 6
"""With more parameters than this, only the corners next to the two extreme ones are tried."""

_DIGITS = 4
"""The significant digits of a drawn real, measured by the width of its range."""

_MAX_ITEMS = 24
"""A longer list repeats its draws, since Hypothesis bounds the size of an example."""

_BITS = st.tuples(*[st.booleans()] * 24)
"""Hypothesis mixes into its numbers the constants of whatever modules are loaded, and caches those
in the working folder. Drawing bits keeps a seed's meaning fixed, and the folder clean."""

_MAX_TRIES = 500
_NEAREST = 10
"""So many of the simplest numbers are all tried, since a failure need not be monotone."""


class Ranges:
    """The space of a model's settings. A range may depend on earlier parameters.

    Attributes:
        free: The parameters that have a range, and that the caller has not pinned.
        fixed: All other parameters.
        pinned: The values that the caller has given.
        defaults: The setting that has those values, and the default of each free parameter.
    """

    def __init__(self, model: Model, pinned: Mapping[str, Any] | None) -> None:
        self._model = model
        world = model.world(pinned)
        described = [describe(world, name) for name in model.program.parameters]
        self.free = [p for p in described if p.range and p.name not in world.given]
        self.fixed = [p for p in described if p not in self.free]
        self.pinned = {p.name: p.default for p in described if p.name in world.given}
        self._dependent = {p.name for p in self.free if _depends_on_others(model.program, p.name)}
        self.defaults = {**self.pinned, **{p.name: p.default for p in self.free}}

    def under(self, setting: Setting, parameter: EvaluatedParameter) -> EvaluatedParameter:
        """Return a parameter with the range and the default that `setting` gives it."""
        if parameter.name not in self._dependent:
            return parameter
        return describe(self._model.world(setting), parameter.name)

    def is_assumed(self, setting: Setting) -> bool:
        """Return whether each `assume` holds. A faulty one does, so that compiling reports it."""
        with suppress(ModelError):
            return self._model.admits(setting)
        return True

    def admits(self, setting: Setting) -> bool:
        """Return whether a setting is within the ranges and the assumptions."""
        with suppress(ModelError):
            if all(_is_inside(setting[p.name], self.under(setting, p)) for p in self.free):
                return self.is_assumed(setting)
        return False

    def plan(self, examples: int, seed: int) -> tuple[list[Setting], bool]:
        """Return the settings to try, and whether they are all that there are."""
        everything = self._all_settings(max(examples, 1))
        others = self._grouped(self._corners() if everything is None else everything)
        others += self._draws(examples, seed) if everything is None else []
        # The file's own defaults may lie outside its ranges. If they break an assumption and there
        # is nothing else to try, they at least give its error.
        allows = self.admits if self.pinned else self.is_assumed
        first = [self.defaults] if allows(self.defaults) or not others else []
        distinct = {repr(setting): setting for setting in (*first, *others)}
        return list(distinct.values()), everything is not None

    def _grouped(self, settings: list[Setting]) -> list[Setting]:
        """Put together the settings that differ only in rewards, which share their transitions."""
        names = [p.name for p in self.free if p.name not in self._model.reward_parameters]
        groups: dict[str, list[Setting]] = {}
        for setting in settings:
            groups.setdefault(repr([setting[name] for name in names]), []).append(setting)
        return [setting for group in groups.values() for setting in group]

    def _all_settings(self, most: int) -> list[Setting] | None:
        """Return every setting, if there are at most `most`."""
        if any(p.kind not in ("bool", "integer") for p in self.free):
            return None
        settings = list(islice(self._product(_each_value), most + 1))
        return list(filter(self.admits, settings)) if len(settings) <= most else None

    def _corners(self) -> list[Setting]:
        if len(self.free) <= _ALL_CORNERS:
            return list(filter(self.admits, self._product(_ends)))
        settings = (
            self._product(lambda p, end=end, odd=odd: [_ends(p)[end ^ (p.name == odd)]])
            for end in (0, 1)
            for odd in (None, *(p.name for p in self.free))
        )
        return [setting for each in settings for setting in each if self.admits(setting)]

    def _draws(self, count: int, seed: int) -> list[Setting]:
        """Return up to `count` different settings; fewer if the assumptions rarely hold."""
        found: dict[str, Setting] = {}

        def collect(data: st.DataObject) -> bool:
            setting = next(self._product(partial(_draw, data)), None)
            if setting is None or repr(setting) in found or not self.admits(setting):
                reject()
            found[repr(setting)] = setting
            return False

        search(st.data(), collect, max(count, 1), seed)
        return list(found.values())[:count]

    def _product(
        self, options: Callable[..., Iterable[Any]], chosen: Setting | None = None
    ) -> Iterator[Setting]:
        """Yield each way to give the free parameters, in turn, one of their `options`."""
        chosen = chosen or self.pinned
        if len(chosen) == len(self.defaults):
            yield chosen
            return
        try:
            parameter = self.under(chosen, self.free[len(chosen) - len(self.pinned)])
        except ModelError:
            return
        for option in options(parameter):
            yield from self._product(options, {**chosen, parameter.name: option})


def bounds(parameter: EvaluatedParameter) -> tuple[Any, Any]:
    """Return the ends of a parameter's range, in the type that it or its items take."""
    assert parameter.range
    types = {type(each) for each in (*parameter.range, *_items(parameter.default))}
    kind = float if float in types else bool if bool in types else int
    return kind(parameter.range[0]), kind(parameter.range[1])


def _coarsest_digits(low: float, high: float) -> int:
    """Return the decimals of the round numbers of which a range holds up to about ten."""
    return 1 - math.ceil(math.log10(high / 2 - low / 2 or 1) + math.log10(2) - 1e-9)


def _depends_on_others(program: core.Program, name: str) -> bool:
    """Return whether a parameter's default or range reads another parameter."""
    constant, ends = program.parameters[name]
    used = core.constants_in([constant.value, ends])
    return any(other.constant in used for other in program.parameters.values())


def _items(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _items(item)] if isinstance(value, list) else [value]


def _filled(shape: Any, choose: Callable[[Any], Any]) -> Any:
    """Return a number, or lists like `shape`, with `choose(item)` in each place."""
    return [_filled(item, choose) for item in shape] if isinstance(shape, list) else choose(shape)


def _is_inside(value: Any, parameter: EvaluatedParameter) -> bool:
    low, high = bounds(parameter)
    return all(low <= item <= high for item in _items(value))


def _ends(parameter: EvaluatedParameter) -> list[Any]:
    low, high = bounds(parameter)
    return [_filled(parameter.default, lambda _: low), _filled(parameter.default, lambda _: high)]


def _each_value(parameter: EvaluatedParameter) -> Iterator[Any]:
    low, high = bounds(parameter)
    return map(type(low), range(low, high + 1))


def _draw(data: st.DataObject, parameter: EvaluatedParameter) -> list[Any]:
    count = min(len(_items(parameter.default)), _MAX_ITEMS)
    drawn = cycle([data.draw(_BITS) for _ in range(count)])
    low, high = bounds(parameter)
    return [_filled(parameter.default, lambda item: _number(low, high, item, next(drawn)))]


def _number(low: Any, high: Any, default: Any, bits: tuple[bool, ...]) -> Any:
    """Return a uniform number, or at times an end, the default or a log-uniform number."""
    rest, way = divmod(sum(bit << k for k, bit in enumerate(bits)), 16)
    share = 16 * rest / 2 ** len(bits)
    if way < 3:
        number = (low, high, default)[way]
    elif way < 8 and 0 < 100 * low < high:
        number = float(f"{low ** (1 - share) * high**share:.{_DIGITS}g}")
    elif isinstance(low, float):
        number = round(low * (1 - share) + high * share, _coarsest_digits(low, high) + _DIGITS - 1)
    else:
        number = low + int(share * (high - low + 1))
    return type(low)(min(max(number, low), high))


def shrink(ranges: Ranges, setting: Setting, fails: Callable[[Setting], bool]) -> Setting:
    """Change one number at a time to a simpler one, for as long as the setting still fails."""
    tried: set[str] = set()

    def still_fails(candidate: Setting) -> bool:
        if repr(candidate) in tried or len(tried) >= _MAX_TRIES:
            return False
        tried.add(repr(candidate))
        return ranges.admits(candidate) and fails(candidate)

    def improved(setting: Setting, parameter: EvaluatedParameter) -> Setting | None:
        values = _simpler(setting[parameter.name], *bounds(ranges.under(setting, parameter)))
        return next(filter(still_fails, ({**setting, parameter.name: v} for v in values)), None)

    before = None
    while setting != before:
        before = setting
        for parameter in ranges.free:
            while simpler := improved(setting, parameter):
                setting = simpler
    return setting


def _simpler(value: Any, low: Any, high: Any) -> Iterator[Any]:
    """Yield simpler values, simplest first: inside the range, then rounder, then nearer to 0."""
    if isinstance(value, list):
        for k, item in enumerate(value):
            yield from ([*value[:k], each, *value[k + 1 :]] for each in _simpler(item, low, high))
        return
    first = _coarsest_digits(low, high)
    grids = range(first, first + 4) if isinstance(low, float) else [0]

    def complexity(number: Any) -> tuple[Any, ...]:
        decimals = sum(round(number, digits) != number for digits in grids)
        return not low <= number <= high, decimals * (number not in (low, high)), abs(number)

    origin, near = (min(max(number, low), high) for number in (0, value))
    numbers = {type(low)(x) for digits in grids for x in _candidates(origin, near, digits)}
    inside = (number for number in {low, high, *numbers} if low <= number <= high)
    yield from sorted((x for x in inside if complexity(x) < complexity(value)), key=complexity)


def _candidates(origin: float, value: float, digits: int) -> Iterator[float]:
    """Return numbers with these decimals: next to `origin`, then ever closer to `value`."""
    scale = 10**digits
    first, last = round(origin * scale), math.floor(value * scale)
    steps = [first + k for k in range(-_NEAREST, _NEAREST + 1)] + [last + 1]
    steps += [
        last - int((last - first) / 2**k) for k in range(1, abs(last - first).bit_length() + 1)
    ]
    return (round(step / scale, digits) if digits else step for step in steps)
