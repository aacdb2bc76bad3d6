"""The stages with which several branches end alike, such as those of `each step`.

This is common subexpression elimination: their product with the values is taken once for all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mdpkit.core.contraction import Contraction
from mdpkit.core.frames import Frame, shape_of, without
from mdpkit.core.fusion import feeds, sliced
from mdpkit.core.stages import Stage


class _Head:
    """What is left of a branch's stages, and the `names` of its axes among those of the tail."""

    def __init__(self, stages: Sequence[Stage], exit: Frame, shared_exit: Frame) -> None:
        self.stages, self.names = (
            sliced(stages, exit, ()),
            dict(zip(exit, shared_exit, strict=True)),
        )

    def renamed(self, frame: Frame) -> Frame:
        return tuple(self.names.get(axis, axis) for axis in frame)

    def possible_lasts(self) -> Iterator[Stage]:
        """Yield the stages that could come last. None passes a stage that can stop."""
        for place, stage in reversed(list(enumerate(self.stages))):
            later = self.stages[place + 1 :]
            if not any(feeds(stage, each) or stage.can_stop or each.can_stop for each in later):
                yield stage

    def twin_of(self, stage: Stage) -> Stage | None:
        """Return a stage that could come last, and that does the same."""
        for own in self.possible_lasts():
            named = zip(own.inputs, stage.inputs, strict=False)
            is_alike = self.renamed(own.outputs) == stage.outputs
            is_alike &= shape_of(own.inputs) == shape_of(stage.inputs)
            is_alike &= all(self.names.get(axis, name) is name for axis, name in named)
            if is_alike and not (own.matrix != stage.matrix).nnz:
                return own
        return None


def with_common_tail(
    branches: Sequence[tuple[Frame, Sequence[Stage], Frame]], uses: float
) -> list[tuple[Frame, Contraction]] | None:
    """Return contractions that share their `tail`, each with its entry in the axes that it uses.

    A branch is an entry, stages and an exit, and all exits stand for the same states in the same
    order. The result is None unless the branches have enough in common.
    """
    frame = exit = branches[0][2]
    heads, tail = [_Head(stages, own, exit) for _, stages, own in branches], list[Stage]()
    while twins := _next_twins(heads):
        tail.insert(0, replace(twins[0], rounding=max(each.rounding for each in twins)))
        for head, twin in zip(heads, twins, strict=True):
            head.stages.remove(twin)
            head.names |= zip(twin.inputs, twins[0].inputs, strict=True)
        frame = _before(twins[0], frame)
    # Without a tail, each branch might have fused one of those stages with one of its own.
    if (len(heads) - 1) * len(tail) <= len(heads):
        return None
    shared, found = Contraction(tail, exit, uses, entry=frame), []
    for head, (entry, _, _) in zip(heads, branches, strict=True):
        stages = [
            replace(each, inputs=head.renamed(each.inputs), outputs=head.renamed(each.outputs))
            for each in head.stages
        ]
        entry = head.renamed(entry)
        found.append((entry, Contraction(stages, shared.entry, uses, (), entry, shared)))
    return found


def _next_twins(heads: Sequence[_Head]) -> list[Stage]:
    """Return a stage of each head such that all do the same, or else none."""
    for stage in heads[0].possible_lasts():
        twins = [twin for head in heads[1:] if (twin := head.twin_of(stage))]
        if len(twins) == len(heads) - 1:
            return [stage, *twins]
    return []


def _before(stage: Stage, after: Frame) -> Frame:
    """Return the frame before a stage, with its inputs where its outputs were."""
    place, riders = min(map(after.index, stage.outputs), default=0), without(after, stage.outputs)
    return riders[:place] + stage.inputs + riders[place:]
