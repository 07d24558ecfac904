"""Makes sure that `models` and `extractors` are ours, in the processes that we start.

Both are namespace packages, so they hide nobody's folder of that name. The price is that such a
folder, if it has an `__init__.py`, hides ours.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]


def use_our_own_packages() -> None:
    """Bind both names to this installation's folders. Never call it in a user's program."""
    for name in ("extractors", "models"):
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(ROOT / name)]
        sys.modules.setdefault(name, module_from_spec(spec))


def share_package_names() -> None:
    """Let a plug-in import both our modules and its own repository's from a `models` folder.

    Whichever package has the name keeps it, and also finds the modules that only the other has.
    """
    for name in ("extractors", "models"):
        package = import_module(name)
        folders = [*getattr(package, "__path__", ())]
        others = (Path(root, name) for root in (str(ROOT), *sys.path))
        folders += [str(folder) for folder in others if folder.is_dir()]
        package.__path__ = list(dict.fromkeys(folders))


def python_command(module: str, function: str) -> list[str]:
    """Return the command line of a process that calls a function of this installation."""
    code = (
        f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as namespaces;"
        f"namespaces.use_our_own_packages(); import {module} as module; module.{function}()"
    )
    return [sys.executable, "-P", "-c", code, str(ROOT)]
