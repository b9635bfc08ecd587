"""Commands that start and follow runs."""

import typer

app = typer.Typer()
