"""Commands that set up a job or a site, or run something in its environment."""

import typer

app = typer.Typer()
