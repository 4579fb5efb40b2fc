"""The encoding of text that does not declare one."""

from collections.abc import Collection, Iterable
from itertools import dropwhile, islice

from charset_normalizer import CharsetMatch, from_bytes

from indexspan.errors import InputError
from indexspan.inputs.names import fold

_SAMPLE_LINES = 20


def find_encoding(blocks: Iterable[bytes], wanted: Collection[str], name: str, earlier: str | None = None) -> str:
    """The library's reading of the lines from the first that is not ASCII, wherever it is. Blocks end between lines.

    Of its candidates, one in which the `wanted` names appear is taken first. It cannot tell the Latin or the Cyrillic
    code pages apart on a table's few words, so a tie goes to the `earlier` file's encoding, or else to that of Windows.
    """
    blocks = (block for block in blocks if not block.isascii() or b"\0" in block)
    first = next(blocks, b"")
    if b"\0" in first:
        sample = first[: 4096 * 4]  # UTF-16 or UTF-32, whose lines cannot be split as bytes
    else:
        lines: Iterable[bytes] = (line for group in ([first], blocks) for block in group for line in block.splitlines())
        lines = dropwhile(bytes.isascii, lines)
        sample = b"\n".join(islice(lines, _SAMPLE_LINES))
    # A table of numbers looks like noise to the library, so no reading is ruled out for its looks.
    readings = from_bytes(sample, threshold=100, preemptive_behaviour=False)
    if (best := readings.best()) is None:
        raise InputError(f"{name} is not text in any known encoding; name its encoding with --encoding")

    def merit(reading: CharsetMatch) -> tuple[int, ...]:
        text, aliases = fold(str(reading)), reading.could_be_from_charset
        is_tied = reading.chaos < best.chaos + 0.005 and reading.coherence > best.coherence - 0.05
        return (
            sum(fold(word) in text for word in wanted if not word.isascii()),
            "utf_8" in aliases and b"\0" not in sample,
            is_tied and "cp1252" in aliases,
            is_tied and any(alias.startswith("cp125") for alias in aliases),
        )

    chosen = max(readings, key=merit)
    if chosen.encoding.startswith("utf") or not sample:
        return chosen.encoding
    return earlier or ("cp1252" if "cp1252" in chosen.could_be_from_charset else chosen.encoding)
