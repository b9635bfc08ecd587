"""The `gpuprof` command. Commands are thin, and import what they need only when they run."""

import os
import sys

from orchestrator.errors import ExitCode, GpuprofError
from orchestrator.text import printable


def main() -> None:
    from orchestrator.cli.app import app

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
