"""This package converts from and to Gymnasium's environments. Making one needs its extra."""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

from mdpkit.core.arguments import import_extra
from mdpkit.formats.gymnasium.reading import from_gymnasium as from_gymnasium

if TYPE_CHECKING:
    from mdpkit.core.mdp import MDP
    from mdpkit.formats.gymnasium.environment import Environment, VectorEnvironment


@overload
def to_gymnasium(mdp: MDP, *, render_mode: str | None = None) -> Environment: ...
@overload
def to_gymnasium(
    mdp: MDP, *, render_mode: str | None = None, num_envs: int
) -> VectorEnvironment: ...
def to_gymnasium(
    mdp: MDP, *, render_mode: str | None = None, num_envs: int | None = None
) -> Environment | VectorEnvironment:
    """Return an environment whose observations are the model's state numbers.

    Args:
        mdp: The model.
        render_mode: "ansi" or "human"; for a grid, also "rgb_array".
        num_envs: If given, the result is a vector environment of this many copies.

    Returns:
        A `gymnasium.Env`, or with `num_envs` a `gymnasium.vector.VectorEnv`.

    Raises:
        MdpError: Gymnasium is not installed, an argument is not of this form, or the model has
            constraints, logit choice, durations or the objective `arrival`.
    """
    import_extra("gymnasium")
    from mdpkit.formats.gymnasium.environment import Environment, VectorEnvironment

    if num_envs is None:
        return Environment(mdp, render_mode)
    return VectorEnvironment(mdp, num_envs, render_mode)
