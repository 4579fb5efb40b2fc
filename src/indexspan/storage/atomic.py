"""Writing a file so that it is there whole or not at all."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from indexspan.errors import InputError

_OTHER_FORMATS = (
    *(".csv", ".tsv", ".gz", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".pq", ".dta", ".sav", ".zsav"),
    *(".json", ".html", ".pdf", ".docx", ".tex", ".md", ".png"),
)


def require_format(path: str | os.PathLike[str], suffix: str) -> None:
    """A name that promises another format is a slip, and may well be that of the data or of an earlier result."""
    if (given := Path(path).suffix.lower()) != suffix and given in _OTHER_FORMATS:
        raise InputError(f"cannot write {os.fspath(path)!r}: the content is {suffix[1:].upper()}, so name it *{suffix}")


def require_writable(path: str | os.PathLike[str]) -> Path:
    """The file that `path` leads to, checked before the work whose result it is to hold."""
    target = Path(path).expanduser()
    # A device or a pipe is written to where it is; resolving /dev/stdout may give a name that does not exist.
    is_special = os.path.exists(target) and not os.path.isfile(target)  # noqa: PTH110, PTH113 (these never raise)
    if not is_special:
        target = Path(os.path.realpath(target))
    if os.path.isdir(target):  # noqa: PTH112
        raise InputError(f"cannot write {os.fspath(path)!r}: it is a folder")
    if not os.path.isdir(target.parent):  # noqa: PTH112
        raise InputError(f"cannot write {os.fspath(path)!r}: its folder does not exist")
    needed = [target] if is_special else [target.parent, *filter(os.path.exists, [target])]
    if not all(os.access(place, os.W_OK) for place in needed):
        raise InputError(f"cannot write {os.fspath(path)!r}: permission denied")
    return target


@contextmanager
def _removed_afterwards(draft: Path) -> Iterator[None]:
    """Also when the process is told to end, which would skip a `finally`."""

    def end(number: int, _frame: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    endings = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    caught = [number for number in endings if is_main and signal.getsignal(number) is signal.SIG_DFL]
    for number in caught:
        signal.signal(number, end)
    try:
        yield
    finally:
        draft.unlink(missing_ok=True)
        for number in caught:
            signal.signal(number, signal.SIG_DFL)


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write bytes, or text as UTF-8. After an error or an interrupt, any earlier file is as it was."""
    target = require_writable(path)
    content = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    draft = target.with_name(f".indexspan-{secrets.token_hex(8)}.tmp")
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(content)
            return
        with _removed_afterwards(draft):
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)!r}: {error.strerror}") from None
