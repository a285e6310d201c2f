"""The package `experiments` under a second name, which a user's own `experiments` cannot hide.

The wheel installs this file as a top-level module. It replaces itself with the package that lies
beside `uat_jax`, whose imports are all relative.
"""

import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

_folder = Path(find_spec("uat_jax").origin).parent.with_name("experiments")
_spec = spec_from_file_location(__name__, _folder / "__init__.py")
sys.modules[__name__] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
