"""What a program can use of the two packages, in a form that two releases can be compared in."""

import importlib
import inspect
import pkgutil


def modules(package):
    top = importlib.import_module(package)
    return [
        package,
        *(module.name for module in pkgutil.walk_packages(top.__path__, f"{package}.")),
    ]


def arguments(function):
    """As in a signature: `b=` has a default, and those after `*` are given by name only."""
    # Flax's metaclass hides the signature of a module's constructor.
    if inspect.isclass(function) and not issubclass(function, tuple):
        function = function.__init__
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(w[0] == "*" for w in words):
            words.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else "="
        words.append(f"{stars}{parameter.name}{default}")
    return " ".join(words)


def accepts_calls_of(new, old):
    """Whether every call that fits the `arguments` text `old` fits `new` too."""
    new_positional, old_positional = (
        [word.rstrip("=") for word in text.partition("*")[0].split()] for text in (new, old)
    )
    in_order = new_positional[: len(old_positional)] == old_positional
    new_words, old_words = set(new.split()) - {"*"}, set(old.split()) - {"*"}
    kept = all(word in new_words or f"{word}=" in new_words for word in old_words)
    optional = all(word.endswith("=") or word.startswith("*") for word in new_words - old_words)
    return in_order and kept and optional
