"""The package, its stubs and the manual list the operators in ops/, with their parameters."""

import ast
import re
from pathlib import Path

import opweld as ow

ROOT = Path(__file__).parent.parent
MANUAL = (ROOT / "docs" / "operators.md").read_text()


def parameters(function):
    """The name and default of each parameter that may go by position."""
    names = [argument.arg for argument in function.args.args]
    defaults = [ast.literal_eval(default) for default in function.args.defaults]
    return list(zip(names, [None] * (len(names) - len(defaults)) + defaults, strict=True))


def parse(signature):
    return parameters(ast.parse(f"def {signature}: ...").body[0])


def standard_operators():
    text = "".join(path.read_text() for path in (ROOT / "ops").glob("*.ow"))
    bare = re.sub(r": (mut )?\w+(\[.*?\])?", "", text, flags=re.DOTALL)
    bare = bare.replace("= false", "= False").replace("= true", "= True")
    found = re.findall(r"^op (\w+)(?:<.*?>)?(\(.*?\))", bare, re.MULTILINE | re.DOTALL)
    return {name: parse(name + rest) for name, rest in found}


def test_the_package_exports_them_all():
    exported = {name for name in ow.__all__ if str(getattr(ow, name).__doc__).startswith("op ")}
    assert exported == standard_operators().keys() >= {"assign", "softmax"}


def test_the_stubs_have_their_parameters():
    stubs = ast.parse((ROOT / "python" / "opweld" / "_core.pyi").read_text()).body
    declared = {item.name: parameters(item) for item in stubs if isinstance(item, ast.FunctionDef)}
    expected = standard_operators()
    assert {name: declared.get(name) for name in expected} == expected


def test_the_manual_has_their_parameters():
    listed = re.findall(r"^\| `((\w+)\(.*?\))` \|", MANUAL, re.MULTILINE)
    assert {name: parse(signature) for signature, name in listed} == standard_operators()
