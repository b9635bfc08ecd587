"""Commands that check nodes and explain failures."""

import typer

app = typer.Typer()
