"""The examples in docs/language.md compile, and give what the page shows."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import opweld as ow

PAGE = (Path(__file__).parent.parent / "docs" / "language.md").read_text()


def blocks(language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))


@pytest.mark.backends(1, full=1, best=True)
def test_the_examples_give_what_is_shown(backend):
    names = {"np": np, "ow": ow, "ops": ow.compile(blocks("ow"))}
    examples = doctest.DocTestParser().get_doctest(blocks("pycon"), names, "language.md", None, 0)
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted and not outcome.failed


def test_every_operator_on_the_page_is_called():
    defined = set(re.findall(r"^op (\w+)", blocks("ow"), re.MULTILINE))
    assert defined == set(re.findall(r"ops\.(\w+)\(", blocks("pycon")))
