"""Compiling a model of any size into one form or the other."""

import math
from contextlib import contextmanager

import pytest

from mdpkit.core.factored import FactoredTransitions
from mdpkit.language.exploration import compiler, pieces, prefixes, staging


@contextmanager
def factored():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "PATIENCE", 0)
        patch.setattr(pieces, "_WIDE", 0)
        patch.setattr(FactoredTransitions, "flat_if_better", lambda operator: operator)
        yield


@contextmanager
def layered():
    """Factored as a large model is: prefixes run by layers, and stages by classes of rows."""
    with factored(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(prefixes, "_MANY_CHOICES", 0)
        patch.setattr(prefixes, "_SHARED", 0)
        patch.setattr(prefixes, "_FEW_CLASSES", math.inf)
        patch.setattr(staging, "_LARGE_AXIS", 0)
        patch.setattr(staging, "_SHARED", 0)
        yield


@contextmanager
def flat():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "PATIENCE", None)
        yield
