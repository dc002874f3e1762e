"""The `nnapy` command."""

import os
import signal
import sys


def main() -> None:
    # Python's own handler would wait for native code, such as a long compilation, to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    from nnapy.cli.app import app
    from nnapy.cli.terminal import describe, warn

    try:
        app(prog_name="nnapy")
    except Exception as error:
        if os.environ.get("NNAPY_DEBUG"):
            raise
        warn(f"nnapy: {describe(error)}")
        sys.exit(1)
