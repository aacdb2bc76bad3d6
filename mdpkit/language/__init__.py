"""This package turns a model in the .mdp language into an `MDP`.

A text passes through four stages. `syntax` parses it into a syntax tree. `lowering` resolves its
names and reduces it to the few constructs of `program`. `evaluation` evaluates that program on many
states at once, and `exploration` uses it to explore the reachable states and to build their
transitions. `Model` ties the stages together.
"""

from mdpkit.language.model import Model, parse_constant
from mdpkit.language.parameters import EvaluatedParameter

__all__ = ["EvaluatedParameter", "Model", "parse_constant"]
