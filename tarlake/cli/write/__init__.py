"""`tarlake write`. Each converter's command is the function of that name in the module of that name."""

import importlib

import typer

app = typer.Typer(no_args_is_help=True, help="Convert files into a dataset.")

for _name in (
    "text",
    "documents",
    "chat",
    "table",
    "array",
    "images",
    "video",
    "audio",
    "chess",
    "robot",
    "well",
    "files",
):
    app.command()(getattr(importlib.import_module(f"{__name__}.{_name}"), _name))
