"""The .mdp language: `reading` text, `lowering` it, `running` it and `building` the matrices."""

from mdpkit.language.model import Model, parse_constant
from mdpkit.language.parameters import Parameter

__all__ = ["Model", "Parameter", "parse_constant"]
