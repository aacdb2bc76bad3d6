"""This module joins the parts on the workers into an `MDP` that holds only what is by state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mdpkit.cluster.exploration import ClusterSearch, PlacedPart
from mdpkit.cluster.parts import ModelPart, Recipe, Summary
from mdpkit.core import progress
from mdpkit.core.cluster import Cluster
from mdpkit.core.mdp import MDP
from mdpkit.core.rows import offsets_of
from mdpkit.core.sharded import Each, Layout, Shard, ShardedTransitions, Term, refuse
from mdpkit.errors import Diagnostic, LimitError, MdpError
from mdpkit.language import program as core
from mdpkit.language.evaluation.execute import Ledger
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.compiler import Compiled, Tests, compile_dynamics, explored
from mdpkit.language.exploration.labels import unify
from mdpkit.language.exploration.starts import StartDistribution
from mdpkit.language.model import Model

_MAX_PAIRS = 2**31 - 1
"""Pairs are numbered in 32 bits."""


def compile_on(
    client: Any, model: Model, params: Mapping[str, Any] | None, objective: str | None
) -> MDP:
    """Compile a model on the workers of a `distributed.Client`, with the usual numbering.

    Raises:
        ClusterError: The cluster cannot take the job, or is lost.
        MdpError: The model has a feature that needs all its pairs in one process.
    """
    return model.compile(params, objective, dynamics=partial(_dynamics, Cluster(client)))


def _dynamics(
    cluster: Cluster,
    worlds: Sequence[World],
    starts: Sequence[StartDistribution],
    objective: core.Objective,
    ledger: Ledger,
    ends_at_target: bool,
) -> list[Compiled]:
    _check_features(worlds, objective, ledger)

    def explore(terminal: Tests) -> list[PlacedPart] | None:
        return ClusterSearch(cluster, Recipe(worlds[0], terminal, ledger)).parts(starts[0].roots)

    parts, terminal = explored(explore, bool, worlds[0], objective, ends_at_target)
    recipe = Recipe(worlds[0], terminal, ledger)
    if not parts:
        here = partial(compile_dynamics, worlds, starts, objective, ledger, ends_at_target)
        raise ClusterSearch(cluster, recipe).error(starts[0], objective.kind, here)
    return [_numbered(cluster, recipe, parts, objective.minimize)]


def _check_features(worlds: Sequence[World], objective: core.Objective, ledger: Ledger) -> None:
    """Refuse a model that needs all its pairs in one process."""
    features = {
        "`after`": len(worlds) > 1,
        "durations": core.TIME in ledger.tallies,
        "constraints": objective.constraints,
        "logit choice": "logit" in objective.arguments,
    }
    for feature in filter(features.get, features):
        hint = "load the model without `client` or --scheduler"
        message = f"a model with {feature} cannot be kept on a cluster"
        raise MdpError(Diagnostic(message, help=hint))


def _numbered(
    cluster: Cluster, recipe: Recipe, parts: list[PlacedPart], minimize: bool
) -> Compiled:
    """Give the states and the labels their numbers in the whole model, here and on the workers."""
    futures = Each(part.future for part in parts)
    progress.report("compiling")
    summaries: list[Summary] = cluster.run_each(ModelPart.summary, list(zip(futures)), futures)
    keys = np.concatenate([part.keys for part in parts])
    counts = np.concatenate([each.counts for each in summaries])
    if counts.sum() > _MAX_PAIRS:
        raise LimitError(f"the model has more than {_MAX_PAIRS:,} state-action pairs")
    tables = [each.labels for each in summaries]
    with recipe.world.running():
        labels, codes = unify(tables, [np.arange(sum(x.size for x in each)) for each in tables])
    cuts, offsets = offsets_of(np.array([len(part.keys) for part in parts])), offsets_of(counts)
    layout = Layout(cluster, futures, cuts, offsets)
    # A part that an idle worker has taken over goes back, so that all have equal shares.
    workers = [part.worker for part in parts]
    shards = layout.keep(Term(ModelPart.numbered, futures, keys, Each(codes)), workers)
    layout = Layout(cluster, shards, cuts, offsets)

    def array(name: str | int, dtype: Any = float) -> Any:
        return layout.array(Term(Shard.array, shards, name), dtype)

    sizes = sum(each.stored_size for each in summaries), sum(each.flat_size for each in summaries)
    rounding = max(each.rounding for each in summaries)
    has_errors = any(each.has_errors for each in summaries)
    return Compiled(
        keys=keys,
        terminal=np.concatenate([each.terminal for each in summaries]),
        offsets=offsets,
        codes=array("codes", codes[0].dtype),
        labels=labels,
        operator=ShardedTransitions(layout, shards, sizes, rounding),
        rewards=0.0 - array("rewards") if minimize else array("rewards"),
        errors=array("errors") if has_errors else None,
        tallies=tuple(map(array, range(len(recipe.ledger.tallies)))),
        build_outcomes=refuse if has_errors else None,
        tests=recipe.terminal,
    )
