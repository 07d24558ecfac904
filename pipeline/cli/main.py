"""The entry point: no traceback for bad input, and the documented exit status."""

import errno
import io
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

from pipeline.cli.app import app
from pipeline.console import say
from pipeline.errors import InputError


def _use_our_own_packages() -> None:
    """`models` and `extractors` are namespace packages, so they hide nobody's folder of that name.

    The price is that such a folder on PYTHONPATH would hide ours. This process is ours alone.
    """
    for name in ("extractors", "models"):
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(Path(__file__).parents[2] / name)]
        sys.modules.setdefault(name, module_from_spec(spec))


def main() -> None:
    _use_our_own_packages()
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # a failed download gets our one line
    if isinstance(sys.stdout, io.TextIOWrapper):  # results are UTF-8 CSV, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="pipeline")
    except InputError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space" if full else "correct that"
        say(f"Error: {error}; {remedy} and run again: finished work is kept")
        sys.exit(2)
    except RuntimeError as error:
        from extractors.device.batching import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        say("Error: the GPU is out of memory; free some and run again, or use --device cpu")
        sys.exit(2)
