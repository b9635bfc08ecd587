"""Commands that write a page or a timeline."""

import typer

app = typer.Typer()
