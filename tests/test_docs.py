"""The docs' examples, as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from experiments import plan, sweep

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [
        shlex.split(line.split("scripts/run")[1], True) for line in lines if "scripts/run" in line
    ]


@pytest.mark.parametrize(
    ("page", "name", "shape"),
    [("library", "seeing_the_past", (3, 2)), ("attention", "out", (2000, 4, 1))],
)
def test_the_python_examples_run(page, name, shape):
    names = {}
    exec(blocks(f"docs/{page}.md", "python")[0], names)
    assert names[name].shape == shape


def test_the_worst_case_example():
    names = {}
    exec(blocks("docs/library.md", "python")[1], names)
    assert names["found"].error == pytest.approx(2**0.5)


def test_the_readmes_commands_are_valid():
    assert all(len(sweep.expand(arguments)) > 1 for arguments in commands("README.md"))


@pytest.mark.parametrize("page", ["your-own-problem", "data-files"])
def test_the_users_examples_make_a_plan(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = f"docs/{page}.md"
    for source in blocks(page, "python"):
        Path(source.split()[1]).write_text(source)
    for table in blocks(page, "csv"):
        Path("tokens.csv").write_text(table)
    assert {len(plan.plan(sweep.expand(arguments))) % 18 for arguments in commands(page)} == {0}


def test_the_example_overlay(tmp_path):
    (tmp_path / "exp").mkdir()
    (tmp_path / "exp" / "deep.yaml").write_text(blocks("docs/configuration.md", "yaml")[0])
    found = {
        (c.target["name"], c.model.get("depth")) for c in sweep.expand(["+exp=deep"], [tmp_path])
    }
    assert found == {("cdf", 8), ("cdf", 16), ("cdf", None)}
