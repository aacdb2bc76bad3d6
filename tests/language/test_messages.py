"""Each file in `messages/` holds a model and, under a rule, all that a user is told about it.

After a deliberate change, rewrite them with `MDPKIT_UPDATE_GOLDEN=1`, and read the difference.
"""

import os
import re
from pathlib import Path

import pytest

import mdpkit
from mdpkit.errors import Diagnostic, Span
from mdpkit.language import Model
from mdpkit.language.review import review, without_effect
from mdpkit.resources import bundled_models

RULE = "-" * 40 + "\n"
GOLDEN = sorted((Path(__file__).parent / "messages").glob("*.txt"))


def told(text):
    try:
        model = Model(text, path="model.mdp")
        mdp = model.compile()
        for compute in mdp.policies.values():
            compute()
        world = model.world()
        findings = *review(mdp, world), *without_effect(mdp, world, model.objective())
        return "\n\n".join(each.render("warning") for each in findings)
    except mdpkit.MdpError as error:
        return error.render()


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_message(path):
    text, _, expected = path.read_text("utf-8").partition(RULE)
    if os.environ.get("MDPKIT_UPDATE_GOLDEN"):
        path.write_text(f"{text}{RULE}{told(text)}\n", "utf-8")
    else:
        assert f"{told(text)}\n" == expected


def test_an_error_knows_its_place():
    with pytest.raises(mdpkit.ModelError) as caught:
        mdpkit.loads("var x: 0..1\r\naction go { y = 1 }\r\nmaximize total")
    assert (caught.value.line, caught.value.column) == (2, 13)


def excerpt(line, column, length):
    return Diagnostic("no", Span("m", 1, column, length, line)).render().splitlines()[3:]


def test_the_caret_stands_under_tabs_and_wide_characters():
    assert excerpt("\t库存 = 库", 7, 1) == [" 1 |     库存 = 库", "   |            ^^"]


def test_a_long_line_is_cut_around_the_caret():
    line, caret = excerpt("a" * 5000 + "X" + "b" * 5000, 5001, 1)
    assert line == f" 1 | ...{'a' * 40}X{'b' * 40}..."
    assert caret.index("^") == line.index("X")


def test_a_model_cannot_steer_the_terminal():
    assert "\x1b" not in told('table { "\x1b[2J" go -> b }\nmaximize total')


REPLACEMENTS = [
    "",
    "0",
    "-1",
    "2.5",
    "x",
    "up",
    "[]",
    '"G"',
    "{",
    "}",
    "(",
    ":",
    "=",
    "in",
    "\n",
    "..",
]
JARGON = re.compile(
    r"\b(?:_[A-Z_]+|PLAIN_ROWS|__ANON\w*|NAME|NUMBER|STRING|[LR](?:PAR|BRACE|SQB))\b|\$END"
)


def mutants(text):
    """For each token: the text cut off there, and the text with that token replaced."""
    tokens = [
        t for t in re.finditer(r'#[^\n"]{20,}|"""|"[^"\n]*"|\w+|\.\.|\S', text) if len(t[0]) < 20
    ]
    for number, token in enumerate(tokens):
        yield text[: token.start()]
        yield text[: token.start()] + REPLACEMENTS[number % len(REPLACEMENTS)] + text[token.end() :]


@pytest.mark.parametrize("name", bundled_models())
def test_no_mutant_of_a_bundled_model_gives_a_traceback_or_jargon(name, monkeypatch):
    monkeypatch.setenv("MDPKIT_MAX_WHILE_ROUNDS", "50")
    text = bundled_models()[name].read_text("utf-8").replace("= 20 in", "= 4 in")
    text = text.replace("= 200 in", "= 10 in")
    messages = [told(mutant) for mutant in mutants(text)]
    assert sum(message.startswith("error") for message in messages) > len(messages) / 2
    for message in filter(lambda message: message.startswith("error"), messages):
        assert "--> model.mdp:" in message
        assert not JARGON.search(message), message


CAREER = """
var w: 0..2 = 0
action search when w == 0 { w ~ uniform(1..2) }
action work when w == 1 { reward PAY }
terminal when w == 2
maximize """


@pytest.mark.parametrize("objective", ["discounted(0.9)", "average", "horizon(5)"])
def test_an_absorbing_state_that_earns_is_no_dead_end(objective):
    assert told(CAREER.replace("PAY", "10") + objective) == ""
    assert told(CAREER.replace("PAY", "-10") + objective) == ""
    assert "dead end" in told(CAREER.replace("PAY", "0") + objective)


def test_a_final_reward_counts_as_earning():
    assert told(CAREER.replace("PAY", "0") + "horizon(5, final=w)") == ""


@pytest.mark.parametrize("objective", ["total", "discounted(1)", "reach(w == 2)"])
def test_earning_for_ever_is_a_dead_end_where_play_should_end(objective):
    assert "dead end" in told(CAREER.replace("PAY", "10") + objective)


def test_a_fraction_for_an_integer_parameter_says_how_to_allow_it():
    text = "param c = 25 in 10..40\naction go { reward c }\nmaximize average"
    with pytest.raises(mdpkit.ModelError, match=r"help: .*`25\.0`"):
        Model(text).compile({"c": 25.5})
    assert Model(text.replace("25", "25.0")).compile({"c": 25.5}).rewards.tolist() == [25.5]
