"""Every export documents its arguments and its result, and has an example that is true."""

import doctest
import inspect
import re
from typing import Protocol

import pytest

import experiments
import uat_jax
from experiments import studies

# Each entry is a module and the name of something that it exports.
EXPORTS = [
    *[(uat_jax, name) for name in uat_jax.__all__],
    *[(experiments, name) for name in experiments.__all__],
    (studies, "Study"),
]


@pytest.fixture(params=EXPORTS, ids=lambda entry: f"{entry[0].__name__}.{entry[1]}")
def export(request):
    return getattr(*request.param)


def section(export, title):
    """The indented lines under a title of the docstring, such as `Args:`."""
    docstring = inspect.cleandoc(export.__doc__ or "")
    match = re.search(rf"^{title}:\n((?:    .*\n|\n)+)", docstring + "\n", re.MULTILINE)
    return match[1] if match else ""


def described_names(export, title):
    """The names that a section describes. A line such as `q, k: ...` describes several."""
    heads = re.findall(r"^    (\S[\w*, ]*): \S", section(export, title), re.MULTILINE)
    return {name.lstrip("*") for head in heads for name in head.split(", ")}


def argument_names(export):
    if inspect.ismodule(export) or export is experiments.InputError:  # It takes just a message.
        return set()
    if inspect.isclass(export) and not issubclass(export, tuple):
        if Protocol in export.__bases__:
            export = export.__call__
        elif export.__init__ is not object.__init__:
            export = export.__init__  # Flax's metaclass hides the constructor's signature.
    return set(inspect.signature(export).parameters) - {"self"}


def test_the_arguments_and_the_result_are_described(export):
    arguments, under_args = argument_names(export), described_names(export, "Args")
    assert arguments - under_args - described_names(export, "Attributes") == set()
    assert under_args - arguments == set()
    if inspect.isfunction(export):
        returns_something = inspect.signature(export).return_annotation not in (None, "None")
        assert bool(section(export, "Returns")) == returns_something


def test_the_example_prints_what_it_says(export, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # An example may write files.
    parser = doctest.DocTestParser()
    test = parser.get_doctest(section(export, "Example"), {}, export.__name__, None, 0)
    assert any(example.want for example in test.examples), "no example shows an output"
    report = []
    results = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    assert results.failed == 0, "".join(report)
