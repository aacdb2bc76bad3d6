"""This module runs the grammar on a text, and returns its syntax tree or its syntax errors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, cast

import lark

from mdpkit.core.source import Place, Source
from mdpkit.errors import Diagnostic, ModelError
from mdpkit.language.syntax import tree
from mdpkit.language.syntax.builder import Builder
from mdpkit.language.syntax.lexer import Lexer, Vocabulary
from mdpkit.resources import GRAMMARS

_MOST_ERRORS = 5
_DECLARATION = re.compile(r"\n(?=(?:param|var|action|def|tile|maximize|minimize|property) +[\w\"])")


def parse_model(source: Source) -> tuple[tree.Declaration, ...]:
    """Parse a model. After an error it goes on at the next declaration, to report more."""
    findings: list[Diagnostic] = []
    place = source.whole
    while len(findings) < _MOST_ERRORS:
        try:
            declarations: tuple[tree.Declaration, ...] = _parse(place, "model")
        except _SyntaxError as error:
            findings += error.diagnostics
            if following := _DECLARATION.search(source.text, max(error.resume, place.start + 1)):
                place = place._replace(start=following.end())
                continue
        break
    if findings:
        raise ModelError(*findings)
    return declarations


def parse_expression(place: Place, blanks: Mapping[int, str] = {}) -> tree.Expression:
    """Parse one expression. `blanks` turns some numbers into names; see `Lexer`."""
    return cast(tree.Expression, _parse(place, "lone_expression", blanks))


def parse_objective(place: Place) -> tree.Objective:
    """Parse one objective with its constraints."""
    return cast(tree.Objective, _parse(place, "lone_objective"))


class _SyntaxError(ModelError):
    resume = 0
    """The position from which the rest of the text can be read on its own."""


def _parse(place: Place, start: str, blanks: Mapping[int, str] = {}) -> Any:
    grammar, vocabulary = _grammar()
    parser = grammar.parse_interactive(start=start)
    lexer = Lexer(vocabulary, place, parser.choices, blanks)
    for token in lexer:
        try:
            result = parser.feed_token(cast(lark.Token, token))
        except lark.UnexpectedToken:
            from mdpkit.language.syntax import diagnostics

            texts = {name: text for text, name in vocabulary.types.items()}
            expected = {texts.get(name, name) for name in parser.accepts()}  # type: ignore[no-untyped-call]
            foreign = diagnostics.other_format(place) if start == "model" else None
            error = _SyntaxError(foreign or diagnostics.explain(token, expected, lexer))
            error.resume = place.end if foreign or token.type == "OTHER" else token.at.start - 1
            raise error from None
    return result


class _NoLexer(lark.lexer.Lexer):
    """Stands in for lark's lexer, which would take time to build and never be used."""

    def __init__(self, _: Any) -> None:
        pass

    def lex(self, *_: Any) -> Any:
        raise NotImplementedError


@cache
def _grammar() -> tuple[lark.Lark, Vocabulary]:
    grammar = lark.Lark(
        (GRAMMARS / "mdp.lark").read_text("utf-8"),
        parser="lalr",
        lexer=_NoLexer,
        start=["model", "lone_objective", "lone_expression"],
        transformer=Builder(),
        strict=True,
    )
    return grammar, Vocabulary(grammar.terminals)
