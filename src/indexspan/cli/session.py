"""How every command talks to its user: errors in one line, notes on standard error, and Ctrl-C."""

import io
import logging
import os
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from indexspan.errors import InputError

_INTERRUPTED = 130
_SHOW_CURSOR = "\x1b[?25h"


def tell(message: object) -> None:
    """Print one line to standard error, where it stays out of the results."""
    from indexspan.present.cells import printable

    click.echo(printable(" ".join(str(message).splitlines())), err=True)


class Commands(click.Group):
    """A group whose commands end with one line, and never a traceback, when their input is at fault."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = shlex.join(["indexspan", *args])
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
                outcome = super().invoke(ctx)
            if sys.stdout is not None:
                sys.stdout.flush()
            return outcome
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has had enough.
        except (InputError, OSError) as error:
            tell(f"Error: {error}")
            _drop_unwritten_output()
            ctx.exit(1)
        except MemoryError:
            tell("Error: there is not enough memory for this job")
            ctx.exit(1)
        except KeyboardInterrupt:
            tell("Interrupted.")
            ctx.exit(_INTERRUPTED)


def _drop_unwritten_output() -> None:
    """Python would otherwise try again on exit, and print the error a second time."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def computing() -> Iterator[None]:
    """Around work that writes no file: Ctrl-C ends the process at once, and a first compilation is announced.

    An ordinary KeyboardInterrupt waits for running threads, and the compiler and the CSV parser can swallow it.
    """

    def stop(*_: object) -> None:
        os.write(2, f"{_SHOW_CURSOR * os.isatty(2)}\nInterrupted.\n".encode())
        os._exit(_INTERRUPTED)

    is_ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if is_ours:
        signal.signal(signal.SIGINT, stop)
    try:
        with _announce_compiling(), _notes_on_success():
            yield
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def _notes_on_success() -> Iterator[None]:
    """Hold back what the library logs, so that a failure is one line and no more."""
    from logging.handlers import BufferingHandler

    log, notes = logging.getLogger("indexspan"), BufferingHandler(sys.maxsize)
    level = log.level
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(notes)
        log.setLevel(level)
    for record in notes.buffer:
        tell(record.getMessage())


@contextmanager
def _announce_compiling() -> Iterator[None]:
    from numba.core import event

    class Announcer(event.Listener):
        has_spoken = False

        def on_start(self, _: object) -> None:
            if not self.has_spoken:
                self.has_spoken = True
                tell("Compiling the numerical routines; this happens only on the first run.")

        def on_end(self, _: object) -> None:
            """numba's interface asks for this method."""

    with event.install_listener("numba:compile", Announcer()):
        yield
