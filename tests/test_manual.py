"""Every example in README.md and docs/ runs and gives what its page shows, and every link holds."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import tools
from manual import FENCE, PAGES, ROOT, Reader, examples_of, text_in
from test_cli import find_command

# By how they start, the examples that are not run. Any other one is.
NOT_RUN = {
    "scripts/bench": "times the peers, for minutes",
    "scripts/demo": "installs packages",
    "scripts/fuzz ": "runs for minutes; test_random_programs.py draws a sample",
    "scripts/fuzz-graphs": "runs for minutes; test_random_graphs.py draws a sample",
    "scripts/gpu": "needs a real GPU",
    "scripts/test": "runs these tests",
    "GPU=opencl scripts/gpu": "builds opweld, and times it",
    "pip install": "needs a network; test_packages.py does it",
    "scripts/wheel": "needs a network; test_packages.py does it",
    "cmake -B build": "builds opweld; `library` below installs the build of scripts/test",
    "find_package(opweld": "is part of a CMake project; test_packages.py builds one",
    "python scripts/fit_polynomials.py": "rewrites a source file",
    ".venv/bin/python tests/stand_in.py": "runs other tests; test_stand_in.py covers it",
    ".venv/bin/python -m bench.compare": "needs two timed runs; test_bench_tables.py covers it",
    ".venv/bin/python -m bench.page": "needs a timed run; test_bench_tables.py covers it",
    ">>> import torch\n>>> module =": "needs PyTorch; test_torch_backend.py runs it",
    ">>> import torch\n>>> gain =": "needs PyTorch; test_autograd.py runs it",
    ">>> from opweld import torch_backend": "likewise",
    "opweld run OPERATOR|MODEL": "is a synopsis",
    "minilm.onnx: opset": "needs a download; test_cli_models.py explains a large model",
    "device:      cpu": "is what one machine prints",
    "┌─> schedule": "is a diagram",
}
LINKED_PAGES = PAGES + [str(path.relative_to(ROOT)) for path in ROOT.glob("examples/*/README.md")]


def is_run(example):
    return not example.text.lstrip().startswith(tuple(NOT_RUN))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """A folder where the C library is installed, from the build of scripts/test if there is one."""
    build, prefix = ROOT / "build" / "plain", tmp_path_factory.mktemp("prefix")
    tools.require(shutil.which("cmake"), "CMake")
    if not (build / "libopweld.so").exists():
        build = tmp_path_factory.mktemp("build")
        subprocess.check_call(["cmake", "-S", ROOT, "-B", build])
        subprocess.check_call(["cmake", "--build", build, "--parallel", "2"])
    subprocess.check_call(["cmake", "--install", build, "--prefix", prefix])
    return prefix


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """What examples use of the repository. It is also the reader's home."""
    for name in ("examples", "docs", "bench"):
        shutil.copytree(ROOT / name, tmp_path / name)
    programs = Path(find_command()).parent
    (tmp_path / ".venv").symlink_to(programs.parent)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


def read(page):
    reader = Reader(page)
    for example in filter(is_run, examples_of(page)):
        reader.run(example)


@pytest.mark.parametrize("page", [page for page in PAGES if any(map(is_run, examples_of(page)))])
def test_the_examples(page, checkout, request):
    code = text_in(page, "c", "python", "sh")
    if re.search(r"\bow_\w+\(|pkg-config", code):
        Path(".local").symlink_to(request.getfixturevalue("library"))
    if re.search('OW_CUDA|"opencl"', code):
        tools.require(tools.has_opencl(), "PoCL")
    read(page)


@pytest.mark.backends(1, full=1, best=True)
def test_the_language_on_other_back_ends(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    read("docs/language.md")


@pytest.mark.parametrize("start", NOT_RUN)
def test_what_is_not_run_is_still_in_the_manual(start):
    texts = [example.text.lstrip() for page in PAGES for example in examples_of(page)]
    assert any(text.startswith(start) for text in texts)


def prose_of(path):
    return FENCE.sub("", path.read_text())


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links_of(page):
    prose = re.sub(r"`[^`]*`", "code", prose_of(ROOT / page))
    return [link for link in re.findall(r"\]\(([^)]*)\)", prose) if "://" not in link]


def resolves(page, link):
    """An anchor must name exactly one heading."""
    name, _, anchor = link.partition("#")
    target = (ROOT / page).parent / name if name else ROOT / page
    return target.exists() and (not anchor or anchors_of(target).count(anchor) == 1)


@pytest.mark.parametrize("page", LINKED_PAGES)
def test_the_links(page):
    assert [link for link in links_of(page) if not resolves(page, link)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - set(links_of("README.md")) == {"README.md"}
