"""The examples of the README and the docs run, page by page, and print what they show.

An `mdp` block must load; a first line `# name.mdp` also saves it. `python` blocks share their
names, and are doctests if they have prompts. In a `console` block, `...` matches anything.
"""

import doctest
import re
import shlex
from pathlib import Path

import pytest

import mdpkit
from mdpkit.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(mdp|python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_model(text):
    if named := re.match(r"# (\S+\.mdp)\n", text):
        Path(named[1]).write_text(text, encoding="utf-8")
    mdpkit.loads(text)


def run_python(code, names, page):
    if ">>>" not in code:
        exec(compile(code, page, "exec"), names)
        return
    test = doctest.DocTestParser().get_doctest(code, names, page, page, 0)
    report = []
    doctest.DocTestRunner(optionflags=FLAGS).run(test, out=report.append, clear_globs=False)
    assert not report, "".join(report)
    names.update(test.globs)


def run_console(session, capsys):
    for exchange in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, _, shown = exchange.partition("\n")
        program, *arguments = shlex.split(command)
        assert program == "mdpkit"
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        printed = "".join(capsys.readouterr())
        if shown:
            assert doctest.OutputChecker().check_output(shown, printed, FLAGS), printed
        else:
            assert not stop.value.code, printed


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "mdp":
            run_model(code)
        elif language == "python":
            run_python(code, names, page.name)
        else:
            run_console(code, capsys)
