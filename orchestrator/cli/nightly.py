"""Commands for nightly benchmarks."""

import typer

app = typer.Typer()
