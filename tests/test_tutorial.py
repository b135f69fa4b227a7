"""The examples in docs/tutorial.md give what the page shows."""

import doctest
import re
import subprocess
from pathlib import Path

import pytest

from test_cli import find_command

PAGE = (Path(__file__).parent.parent / "docs" / "tutorial.md").read_text()


def blocks(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))


COMMANDS = dict(re.findall(r"^\$ opweld (.*)\n((?:[^$].*\n)*)", blocks("console"), re.MULTILINE))


@pytest.fixture(autouse=True)
def operator_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ops.ow").write_text(blocks("ow"))


def on_any_machine(command, output):
    """Without times, tile sizes and task counts."""
    if command.startswith("bench"):
        return re.sub(r" +\d+\.\d|\d+ calls", "#", output)
    return re.sub(r"\d+(?= of \d)|\d+ tasks?", "#", output)


def test_the_python_examples():
    examples = doctest.DocTestParser().get_doctest(blocks("pycon"), {}, "tutorial.md", None, 0)
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("command", COMMANDS)
def test_the_commands(command):
    result = subprocess.run([find_command(), *command.split()], capture_output=True, text=True)
    assert result.returncode == COMMANDS[command].startswith("opweld: ")
    printed = result.stdout + result.stderr
    assert on_any_machine(command, printed) == on_any_machine(command, COMMANDS[command])


def test_every_operator_on_the_page_is_used():
    defined = set(re.findall(r"^op (\w+)", blocks("ow"), re.MULTILINE))
    assert defined == set(
        re.findall(r"ops\.(?:ow:)?(\w+)[( ]", blocks("pycon") + blocks("console"))
    )
