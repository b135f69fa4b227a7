"""Reads the fenced examples of the manual, and runs them as a reader would."""

import doctest
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import opweld as ow

ROOT = Path(__file__).resolve().parent.parent
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
FRAME = Path(__file__).with_name("manual_frame.txt")
# What changes with the processor, by the command that prints it: times, tiles, tasks and vectors.
VARYING = {
    "opweld bench": r" +\d+\.\d|\d+ calls",
    "opweld explain": r"\d+(?= of \d)|\d+ tasks?|(?<=; vectors of ).*",
}


@dataclass(frozen=True)
class Example:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def split_block(language, text):
    """Each command is an example by itself, with the output that a console shows below it."""
    if language == "sh":
        return re.findall(r"(?:.*\\\n)*.*\n", text)
    return re.split(r"^(?=\$ )", text, flags=re.MULTILINE) if language == "console" else [text]


def examples_of(page):
    text = (ROOT / page).read_text()
    for block in FENCE.finditer(text):
        line = text.count("\n", 0, block.start(2)) + 1
        for part in filter(None, split_block(*block.groups())):
            yield Example(page, line, block[1], part)
            line += part.count("\n")


def text_in(page, *languages):
    return "".join(example.text for example in examples_of(page) if example.language in languages)


def on_any_machine(command, output):
    patterns = [pattern for start, pattern in VARYING.items() if command.startswith(start)]
    return re.sub(patterns[0], "#", output) if patterns else output


class Reader:
    """Works through one page in the current folder. Later examples see what earlier ones made."""

    def __init__(self, page):
        self.exports = ""
        self.names = {}
        operators = text_in(page, "ow")
        Path("ops.ow").write_text(operators)
        if "import opweld" not in text_in(page, "python", "pycon"):
            self.names = {"np": np, "ow": ow, "ops": operators and ow.compile(operators)}

    def run(self, example):
        runner = getattr(self, f"run_{example.language}", None)
        assert runner, f"{example}: give the block a language that runs, or list it in NOT_RUN"
        runner(example)

    def shell(self, command):
        words = ["bash", "-c", self.exports + command]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(words, env=os.environ | {"HOME": os.getcwd()}, **options)

    def succeed(self, example, command):
        result = self.shell(command)
        assert result.returncode == 0, f"{example}: {result.stdout}"

    def run_ow(self, example):
        """The page's operators are read together, as they may call one another."""
        defined = re.findall(r"^op (\w+)", example.text, re.MULTILINE)
        calls = text_in(example.page, "pycon", "console")
        called = re.findall(r"ops\.(?:ow:)?(\w+)[( ]", calls)
        assert defined and set(defined) <= set(called), f"{example}: an operator is never called"

    def run_python(self, example):
        exec(compile("\n" * (example.line - 1) + example.text, example.page, "exec"), self.names)

    def run_pycon(self, example):
        parser, page = doctest.DocTestParser(), example.page
        test = parser.get_doctest(example.text, self.names, page, page, example.line - 1)
        outcome = doctest.DocTestRunner().run(test, clear_globs=False)
        assert outcome.attempted and not outcome.failed, example
        self.names = test.globs

    def run_sh(self, example):
        self.succeed(example, example.text)
        if example.text.startswith("export "):
            self.exports += example.text

    def run_console(self, example):
        """A line of three dots stands for any lines. A message from opweld means a failure."""
        command, _, shown = example.text.removeprefix("$ ").partition("\n")
        result = self.shell(command)
        expected, printed = (on_any_machine(command, text) for text in (shown, result.stdout))
        pattern = r"(?:.*\n)*".join(map(re.escape, re.split(r"(?m)^\.\.\.\n", expected)))
        assert re.fullmatch(pattern, printed), f"{example}: it prints\n{result.stdout}"
        assert bool(result.returncode) == bool(re.search(r"(?m)^opweld: ", shown)), example

    def run_c(self, example):
        """A whole program becomes main.c, for the page to build. A fragment is given a frame."""
        if "int main(" in example.text:
            assert " main.c " in text_in(example.page, "console"), f"{example}: it is never built"
            Path("main.c").write_text(example.text)
            return
        functions, statements = re.fullmatch(r"(?s)(.*\n}\n\n)?(.*)", example.text).groups("")
        program = FRAME.read_text().replace("FUNCTIONS", functions)
        Path("fragment.c").write_text(program.replace("STATEMENTS", statements))
        flags = "-I ~/.local/include -L ~/.local/lib -Wl,-rpath,$HOME/.local/lib -lopweld"
        self.succeed(example, f"cc -Werror fragment.c {flags} -o fragment && ./fragment")
