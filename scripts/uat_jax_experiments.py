"""The package `experiments` under a second name, which a user's own `experiments` cannot hide.

The wheel installs this file as a top-level module. It replaces itself with the package that lies
beside `uat_jax`, whose imports are all relative. Each module runs once, under the name that was
imported first, and the other name gives the same objects.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

_INIT = Path(find_spec("uat_jax").origin).parent.with_name("experiments") / "__init__.py"


def _is_ours(file):
    return file is not None and Path(file).resolve() == _INIT.resolve()


class _Alias:
    """An import hook that gives `alias` and its submodules the modules of `package`."""

    def __init__(self, alias, package):
        self.alias, self.package = alias, package

    def find_spec(self, name, path=None, target=None):
        top, _, submodule = name.partition(".")
        if top != self.alias:
            return None
        if submodule:
            file = getattr(sys.modules.get(top), "__file__", None)
        else:
            file = getattr(PathFinder.find_spec(name), "origin", None)
        if not _is_ours(file) or find_spec(self._real(name)) is None:
            return None
        return ModuleSpec(name, self)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        sys.modules[module.__name__] = import_module(self._real(module.__name__))

    def _real(self, name):
        return self.package + name.removeprefix(self.alias)


if _is_ours(getattr(sys.modules.get("experiments"), "__file__", None)):
    sys.meta_path.insert(0, _Alias(__name__, "experiments"))
    sys.modules[__name__] = sys.modules["experiments"]
else:
    sys.meta_path.insert(0, _Alias("experiments", __name__))
    _spec = spec_from_file_location(__name__, _INIT)
    sys.modules[__name__] = module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[__name__])
