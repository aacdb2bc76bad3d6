"""This module explains a syntax error in the writer's words, with a hint at the likely cause."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Set
from pathlib import Path

from mdpkit.core.source import Place
from mdpkit.errors import Diagnostic, did_you_mean
from mdpkit.formats.tables.headers import likeness
from mdpkit.formats.tables.sheet import FIELDS
from mdpkit.language.syntax.inline_tables import LABEL
from mdpkit.language.syntax.lexer import RESERVED, Lexer, Token

_EXAMPLES = "`mdpkit examples` shows what a model looks like"

# What a text may be instead, the lines of which two show it, and how to go on.
_OTHER_FORMATS = (
    (
        "Cassandra's format",
        r"^[^\S\n]*(?:discount|states|actions|values) *:",
        "save it as a file, which `load` reads if it starts with such a line",
    ),
    (
        "a GROMACS parameter file",
        r"^[^\S\n]*(?:integrator|nsteps|coulombtype|cutoff.scheme|dt) *=",
        _EXAMPLES,
    ),
    (
        "a PRISM model",
        r"^[^\S\n]*(?:module +\w+|endmodule) *$",
        "save it under a name that ends in .prism, and load that",
    ),
)

_PLAIN_FORMS = {
    **dict.fromkeys("“”„«»‘’‚", '"'),
    **dict.fromkeys("−–—‐‑", "-"),
    **{"×": "*", "·": "*", "÷": "/", "≤": "<=", "≥": ">=", "≠": "!=", "→": "->", "…": ".."},
}

# A pattern for the text from the unexpected token on, and its hint.
_FOREIGN_SYNTAX = {
    r"elif\b": "write `else if`",
    r"(?:[PRT]|LRA)(?:\{.*?\})?(?:min|max)? *= *\?": (
        "only a PRISM or JANI file takes a PRISM property; write one such as `maximize reach(c)`"
    ),
    r"&": "write `and`",
    r"\|": "write `or`",
    r"!(?!=)": "write `not`",
    r"\^": "a power is written `**`",
    r"\?": "a conditional is written `a if c else b`",
    r"//|/\*|%\s*[A-Za-z]+ ": "a comment starts with `#`",
    r"(?<=\d)\.(?!\.)": "a number does not end in a dot: write `5` or `5.0`",
    r"(?:(?<=\bnp)|(?<=\bmath)|(?<=\bnumpy))\.\w": "leave out the module's name and the dot",
    r"implies\b": "write `not a or b`; a property can say `when a: b`",
    r"\.": "a range is written `lo..hi`, with both ends included",
    r"(?<=%)": "write a percentage as a fraction, such as 0.25",
    r"(?<=\d)[^\W\d]": "to multiply, write `*`",
    r"=>|-->": "the arrow is `->`",
    r"\+\+": "to add one, write `+= 1`",
    r"(?<=[\w\]])--": "to subtract one, write `-= 1`",
}

_KEYWORDS = (
    *("param", "let", "assume", "def", "var", "start", "action", "each", "terminal", "maximize"),
    *("minimize", "subject", "policy", "after", "property", "grid", "tile", "moves", "table"),
)
_MODEL_WORDS = ("param", "let", "var", "maximize", "minimize", "grid", "tile", "moves", "table")
_COMMANDS = (
    *("reward", "cost", "measure", "takes", "chance", "move", "goto", "stop", "pass"),
    *("let", "if", "for", "while"),
)
_FOREIGN_STATEMENTS = {
    "elif": "write `else if`, after the `}` on its line",
    "return": "`reward e` earns, `stop` ends the episode, and a function is `let f(a) = e`",
    **dict.fromkeys(("break", "continue"), "let the test of a `while`, or an `if`, skip the rest"),
}
_OPERATORS = frozenset(
    (*"+-*/%<>[(", "//", "**", "..", "==", "!=", "<=", ">=", "in", "not", "and", "or", "if")
)
_CONDITIONS = {"if", "while", "when", "assume", "property", "reach", "arrival"}
_WORD = re.compile(r"""(["']).*?\1|->|(?:(?!->)[^\s,;#}])+""")
_KINDS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "a text in quotes",
    "MAP": 'a map in `"""`',
    "_END": "the end of the line",
    "$END": "nothing more",
}


def other_format(place: Place) -> Diagnostic | None:
    """Name what a text that is no model is instead: another tool's file, a table or a map."""
    source, head = place.source, place.source.text[:100_000]

    def found(kind: str, at: Place, hint: str) -> Diagnostic:
        return at.finding(f"this looks like {kind}, not a model for mdpkit", help=hint)

    for kind, pattern, hint in _OTHER_FORMATS:
        signs = list(re.finditer(pattern, head, re.MULTILINE))
        if len(signs) > 1:
            end = signs[0].end()
            return found(kind, Place(source, end - len(signs[0][0].lstrip()), end), hint)
    lines, file = head.strip("\n").split("\n")[:20], Path(source.path).name
    if re.search(rf"\b(?:{'|'.join(_MODEL_WORDS)}) ", head):
        return None
    if any(likeness(re.split("[,;\t|]", line)) for line in lines):
        hint = f'give it a name that ends in .csv, or write a model with `table file "{file}"`'
        return found("a table", source.whole, hint)
    is_block = len(lines) > 1 and len({len(line.rstrip()) for line in lines}) == 1
    if is_block or head.startswith("type octile"):
        hint = f'write a model with `grid file "{file}"`, its `moves`, tiles and objective'
        return found("a map", source.whole, hint)
    return None


def explain(token: Token, expected: Set[str], lexer: Lexer) -> Diagnostic:
    """Describe the error of meeting `token` where one of `expected` should stand.

    `expected` holds the text of each fixed terminal that fits, and the names of the others.
    """
    if token.type == "OTHER" and (finding := _stray_character(token)):
        return finding
    if not token.text and lexer.open:
        return lexer.open[-1].at.finding(f"this `{lexer.open[-1].text}` is never closed")
    if finding := _misspelled_keyword(token, expected, lexer):
        return finding
    message = f"expected {_describe_expected(expected)}, but found {_describe_token(token)}"
    return token.at.finding(message, help=_hint(token, expected, lexer))


def _stray_character(token: Token) -> Diagnostic | None:
    source, start, _ = token.at
    if source.text.startswith('"""', start):
        return token.at.finding('this map has no closing `"""`')
    if token.text in "\"'":
        return token.at.finding(f"this text has no closing `{token.text}` on its line")
    if token.text.isascii():
        return None
    offset = next(i for i in range(len(token.text)) if not token.text[: i + 1].isidentifier())
    character = token.text[offset]
    folded = unicodedata.normalize("NFKC", character)
    plain = _PLAIN_FORMS.get(character, folded if folded.isascii() and not folded.isalnum() else "")
    name = unicodedata.name(character, f"character U+{ord(character):04X}").lower()
    otherwise = "write it with plain digits" if character.isnumeric() else "delete it"
    hint = f"type a plain `{plain}` in its place" if plain else otherwise
    at = Place(source, start + offset, start + offset + 1)
    return at.finding(f"`{character}` ({name}) is not part of the language", help=hint)


def _misspelled_keyword(token: Token, expected: Set[str], lexer: Lexer) -> Diagnostic | None:
    """Catch a word such as `Reward`, which reads as a variable until its `=` fails to come."""
    before = lexer.statement
    if len(before) > 1 and before[-2].text != ":":
        return None
    if "~" in expected and before and before[-1].type == "NAME":
        word = before[-1]
        hint = did_you_mean(word.text, _COMMANDS)
        if word.text in _KEYWORDS and not hint:
            hint = "a declaration stands outside all braces; is a `}` missing above?"
        if lexer.is_procedure(word.text):
            hint = f"to call it, write `{word.text}()`"
        hint = _FOREIGN_STATEMENTS.get(word.text, hint)
        if hint and not token.at.source.text.startswith(("==", "++", "--"), token.at.start):
            return word.at.finding(f"`{word.text}` does not start a statement", help=hint)
    return None


def _describe_expected(expected: Set[str]) -> str:
    if "param" in expected:
        return "a declaration, such as `var` or `action`"
    if "reward" in expected and "while" in expected:
        return "a statement"
    if "true" in expected:
        return "a probability or `else`" if "else" in expected else "a value"
    if "~" in expected:
        return "`=`, `+=` or `~`"
    if {"NAME", "STRING", "NUMBER"} <= expected:
        return "a name"
    shown = expected - _OPERATORS - {"subject"} if "*" in expected else expected
    options = sorted(_KINDS.get(text, f"`{text}`") for text in shown - {"_WITHIN"})
    return " or ".join(filter(None, (", ".join(options[:-1]), *options[-1:]))) or "an operator"


def _describe_token(token: Token) -> str:
    if token.text == "\n":
        return _KINDS["_END"]
    if not token.text:
        goes_on = token.at.source.text[token.at.end :].strip()
        return _KINDS["$END"] if goes_on else "the end of the text"
    return _KINDS["MAP"] if token.type == "MAP" else f"`{token.text}`"


def _unquoted_name(token: Token, lexer: Lexer) -> str | None:
    """Return a name such as `low-stock` in a table's row, at or before the token."""
    row = [*lexer.statement, token]
    if any(each.type.lower() in FIELDS for each in row):
        return None
    for word in _WORD.finditer(token.at.source.text, row[0].at.start):
        if word.start() > token.at.start:
            break
        if re.match(r"\w[^>]*$", word[0]) and not re.fullmatch(LABEL, word[0]):
            return word[0]
    return None


def _hint(token: Token, expected: Set[str], lexer: Lexer) -> str | None:
    word, text, start = token.text, token.at.source.text, token.at.start
    opener = lexer.open[-1] if lexer.open else None
    in_chance = opener and text[: opener.at.start].rstrip().endswith("chance")
    before, last = ("", "", *(each.text for each in lexer.statement))[-2:]
    first = lexer.statement[0].text if lexer.statement else ""
    wants_name = expected & {"NAME", "true"} == {"NAME"}
    name = lexer.in_table and _unquoted_name(token, lexer)
    cases = {
        f'a name that is no word or integer needs quotes: `"{name}"`': name,
        f"leave out the `{word}`, as in `{last} 1`": (
            word in ("=", ":") and lexer.in_table and last in FIELDS
        ),
        "write decimals with a point, as in 0.5, and thousands with no separator": (
            re.compile(r"(?<=\d),\d").match(text, start) and "]" not in expected and before != "->"
        ),
        f"`{word}` is a reserved word": word in RESERVED and wants_name,
        **{
            hint: re.compile(pattern).match(text, start)
            for pattern, hint in _FOREIGN_SYNTAX.items()
        },
        "to compare, write `==`": word == "=" and _CONDITIONS & {t.text for t in lexer.statement},
        "a row is `state action -> next`": "->" in expected,
        "a measure has a name, as in `measure waiting: n`": (
            "measure" in (before, last) and expected in ({"NAME"}, {":"})
        ),
        "each constraint limits one amount, as in `subject to fuel <= 5`, or with `>=`": (
            any(each.type == "SUBJECT" for each in lexer.statement) and not opener
        ),
        "a body stands between `{` and `}`": word == ":" and "{" in expected,
        "there are no slices; write `[xs[i] for i in lo..hi]`": word == ":" and "]" in expected,
        "an array has one index; for a board, use `cells[r * width + c]`": (
            first == "var" and last == "]" and word == "["
        ),
        "give each variable a line of its own": (
            word == "," and ("~" in expected or (first == "var" and ":" in expected))
        ),
        "a row has one next state; give each a row with its `prob`": (
            word == "," and "prob" in expected
        ),
        "leave out the comma": re.compile(r",\s*subject\b").match(text, start),
        "`;` parts statements, and `.` decimals": word == "," and "_END" in expected,
        "a branch is `p: statement`; several statements need braces: `p: { ...; ... }`": (
            in_chance and ":" in expected
        ),
        f"write `{last}(...)`, with parentheses": (
            last in ("discounted", "horizon", "reach", "arrival") and "(" in expected and not opener
        ),
        f"`{word}` belongs in the body of an action": "param" in expected and word in _COMMANDS,
        f"write `param {word} = ...` or `let {word} = ...`": (
            "param" in expected and re.compile(r"\w+ *=").match(text, start)
        ),
    }
    if hint := next((hint for hint, applies in cases.items() if applies), None):
        return hint
    if opener and opener in lexer.statement and "\n" in text[opener.at.start : start]:
        return f"the `{opener.text}` on line {opener.at.span.line} is still open"
    keywords = (each for each in expected if each.isalpha() and each not in _KINDS)
    return did_you_mean(word, keywords) if token.type == "NAME" else None
