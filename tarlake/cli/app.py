"""The `tarlake` command."""

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False)


def main() -> None:
    app(prog_name="tarlake")
