"""The `gpuprof` command. Commands are thin, and import what they need only when they run."""

import gc
import os
import sys

from orchestrator.errors import ExitCode, GpuprofError
from orchestrator.text import printable

_GC_THRESHOLD = 200_000
"""Imports and merges make many objects and few cycles, and collecting at the usual pace takes a fifth of the time."""


def main() -> None:
    from orchestrator.cli.app import app

    gc.set_threshold(_GC_THRESHOLD)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="gpuprof")
    except GpuprofError as error:
        _fail(str(error), error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains as it exits.
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error), ExitCode.FAILED)


def _fail(message: str, code: ExitCode) -> None:
    print("gpuprof: " + printable(message, keep="\n"), file=sys.stderr)
    sys.exit(code)
