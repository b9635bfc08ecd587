"""Commands that fetch a profiler and print schemas."""

import typer

app = typer.Typer()
