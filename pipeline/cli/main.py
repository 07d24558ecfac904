"""The entry point: no traceback for bad input, and the documented exit status."""

import io
import os
import signal
import sys
from pathlib import Path

from pipeline.cli.app import make_app
from pipeline.cli.terminal import show
from pipeline.core.errors import InputError, with_remedy
from pipeline.core.garbage import skip_needless_collections
from pipeline.core.namespaces import use_our_own_packages


def main() -> None:
    """Run the command line, and turn what a user can correct into one line and status 2."""
    use_our_own_packages()
    skip_needless_collections()
    # A scheduler's notice unwinds like Ctrl-C, which keeps what is computed and frees claims.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # a failed download gets our one line
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # A daemon may have closed it.
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # results are UTF-8 CSV, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        make_app()(prog_name="pipeline")
    except InputError as error:
        show(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        show(f"Error: {with_remedy(error)} and run again: finished work is kept")
        sys.exit(2)
    except RuntimeError as error:
        from extractors.device.batching import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        show("Error: the GPU is out of memory; free some and run again, or use --device cpu")
        sys.exit(2)
