"""Arguments and habits that commands share."""

import sys
from typing import Annotated

import typer

from orchestrator.text import printable

Run = Annotated[str, typer.Argument(metavar="RUN", help='A run id, a run folder or "latest".')]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
SiteName = Annotated[
    str | None,
    typer.Option(
        "--site", metavar="S", help="A site name or file. By default the one that matches, or local."
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the spec, such as resources.nodes=4."),
]


def print_json(result: object) -> None:
    import msgspec

    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(result), indent=2) + b"\n")
    sys.stdout.buffer.flush()


def note(message: str) -> None:
    """Tell the user something that is not the result."""
    print(printable(message, keep="\n"), file=sys.stderr, flush=True)
