"""Commands that merge reports and show summaries."""

import typer

app = typer.Typer()
