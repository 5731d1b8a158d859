"""The `tarlake` command. Commands import the library when they run, so that each pays only for its own."""

import logging
import os
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tarlake.cli import (
    adopt,
    bench,
    demo,
    examples,
    fit_fast,
    gc,
    history,
    info,
    lake,
    ls,
    query,
    show,
    urls,
    verify,
    write,
)
from tarlake.cli.output import BAD_INPUT, DAMAGE, complain
from tarlake.errors import DamageError, TarlakeError
from tarlake.release import RELEASE

_SIGNALLED = 128  # a shell's status for a process that a signal ended, less the signal's number


class _Commands(TyperGroup):
    """Ends any command's failure with a message and a status instead of a traceback."""

    def invoke(self, ctx: Any) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except TarlakeError as error:
            complain(" ".join([str(error), *getattr(error, "__notes__", ())]))
            raise typer.Exit(DAMAGE if isinstance(error, DamageError) else BAD_INPUT) from None
        except KeyboardInterrupt:
            complain("Interrupted.")
            raise typer.Exit(_SIGNALLED + signal.SIGINT) from None
        except OSError as error:
            # Python flushes once more as it ends, and would fail again.
            sys.stdout = open(os.devnull, "w")  # noqa: SIM115
            if isinstance(error, BrokenPipeError):
                raise typer.Exit(_SIGNALLED + signal.SIGPIPE) from None
            complain(f"{error}.")
            raise typer.Exit(BAD_INPUT) from None
        return result


class _Warnings(logging.Handler):
    """A warning may quote a key or a file's name, which must not drive the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        complain(record.getMessage())


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    epilog=examples.epilog(""),
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.add_typer(write.app, name="write", epilog=examples.epilog("write"))
app.command()(adopt.adopt)
app.command()(lake.delete)
app.command()(lake.annotate)
app.command()(lake.compact)
app.command()(lake.tag)
app.command()(lake.restore)
app.command()(lake.copy)
app.command()(ls.ls)
app.command()(info.info)
app.command()(history.log)
app.command()(history.diff)
app.command()(query.query)
app.command()(show.show)
app.command()(verify.verify)
app.command()(gc.gc)
app.command()(urls.urls)
app.command()(bench.bench)
app.command("fit-fast")(fit_fast.fit_fast)
examples.attach(app)
examples.attach(write.app, "write ")


def _show_release(asked: bool) -> None:
    if asked:
        typer.echo(f"tarlake {RELEASE}")
        raise typer.Exit


@app.callback()
def _tarlake(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_release, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    """A data lake of WebDataset tar shards."""


def main() -> None:
    # So that a write which a scheduler stops removes its files, as after Ctrl-C.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(_SIGNALLED + number))
    logging.getLogger("tarlake").addHandler(_Warnings())
    app(prog_name="tarlake")
