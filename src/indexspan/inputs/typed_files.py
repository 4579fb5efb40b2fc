"""Parquet, Stata and SPSS files. They say what is text and what is missing, so nothing is guessed."""

import re
import warnings
from collections.abc import Collection, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from indexspan.errors import InputError
from indexspan.inputs.encodings import find_encoding
from indexspan.inputs.frames import arrow_header, from_arrow
from indexspan.inputs.names import Header, natural_key
from indexspan.inputs.numerals import as_decimals
from indexspan.inputs.options import Conventions, FileOptions
from indexspan.inputs.source import Source, reading, rows_in_a_part


def optional(module: str, extra: str, what: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"reading {what} needs an extra: pip install 'indexspan[{extra}]'") from None


def open_parquet(path: Path, name: str, options: FileOptions) -> Source:
    """A file, or a folder of them, whose subfolders may be named like `year=2020`."""
    parquet = optional("pyarrow.parquet", "parquet", "Parquet files")
    with reading(name):
        schema, pieces = _parquet_folder(path) if path.is_dir() else (parquet.read_schema(path), {str(path): {}})
        header = arrow_header(schema)

    def frames(positions: list[int]) -> Iterator[pd.DataFrame]:
        start = 1
        with reading(name):
            for piece, keys in pieces.items():
                names = {j: header.names[j] for j in positions}
                stored = [column for column in names.values() if column not in keys]
                # With a buffer, a large row group is read as it is needed and not all at once.
                with parquet.ParquetFile(piece, buffer_size=1 << 16, pre_buffer=False) as file:
                    for batch in file.iter_batches(rows_in_a_part(len(positions)), columns=stored, use_threads=False):
                        columns = {j: keys[n] if n in keys else from_arrow(batch.column(n)) for j, n in names.items()}
                        frame = pd.DataFrame(columns, pd.RangeIndex(len(batch)))
                        frame.index += start
                        start += len(frame)
                        yield frame

    return Source(header, frames, Conventions(missing=options.missing), ["Parquet"])


def _parquet_folder(path: Path) -> tuple[Any, dict[str, dict[str, Any]]]:
    """The columns, and each file with the values that its subfolders give."""
    import pyarrow as pa
    from pyarrow import dataset

    data = dataset.dataset(path, format="parquet", partitioning="hive")
    if not data.files:
        raise FileNotFoundError("the folder has no Parquet files")
    keys = dataset.get_partition_keys(next(data.get_fragments()).partition_expression)
    if codes := {key for key in keys for file in data.files if re.search(f"{re.escape(key)}=0[0-9]", file)}:
        types = [
            (key, pa.string() if key in codes else data.schema.field(key).type)
            for key in data.schema.names
            if key in keys
        ]
        data = dataset.dataset(
            path, format="parquet", partitioning=dataset.partitioning(pa.schema(types), flavor="hive")
        )
    pieces = {piece.path: dataset.get_partition_keys(piece.partition_expression) for piece in data.get_fragments()}
    return data.schema, {file: pieces[file] for file in sorted(pieces, key=natural_key)}


def open_spss(path: Path, name: str, options: FileOptions) -> Source:
    """Values stay the numbers that they are in SPSS, whatever labels they carry."""
    read = optional("pyreadstat", "spss", "SPSS files").read_sav
    with reading(f"{name} as SPSS data"):
        names = read(str(path), encoding=options.encoding, metadataonly=True)[1].column_names

    def frames(positions: list[int]) -> Iterator[pd.DataFrame]:
        with reading(f"{name} as SPSS data"):
            frame = read(str(path), encoding=options.encoding, usecols=[names[j] for j in positions])[0]
        yield frame.set_axis(positions, axis="columns").set_axis(pd.RangeIndex(1, len(frame) + 1))

    return Source(Header(names), frames, Conventions(missing=options.missing), ["SPSS"])


def open_stata(path: Path, name: str, wanted: Collection[str], options: FileOptions, earlier: FileOptions) -> Source:
    """Values and dates stay the numbers that they are in Stata, and a `float` is the decimal that it stands for."""
    with reading(f"{name} as Stata data"), path.open("rb") as file, pd.read_stata(path, iterator=True) as reader:
        is_unicode = re.search(rb"<release>1(1[89]|2)", file.read(40))
        columns = list(reader.variable_labels())
    if is_unicode and options.encoding:
        raise InputError("files from Stata 14 onwards are in UTF-8, and need no --encoding")
    remarks = ["Stata"]

    def recoded(texts: Collection[str]) -> dict[str, str]:
        """Older files do not name their encoding, and pandas takes it for Latin-1."""
        stored = {} if is_unicode else {text: text.encode("latin-1") for text in texts if not text.isascii()}
        if not stored:
            return {}
        encoding = options.encoding or find_encoding(stored.values(), wanted, name, earlier.encoding)
        remarks[1:] = [encoding]
        with reading(f"{name} as {encoding} (see --encoding)"):
            return {text: raw.decode(encoding) for text, raw in stored.items()}

    def frames(positions: list[int]) -> Iterator[pd.DataFrame]:
        # pandas takes text that is not UTF-8 for Latin-1, with a warning.
        with reading(f"{name} as Stata data"), warnings.catch_warnings(action="error", category=UnicodeWarning):
            stored = [columns[j] for j in positions]
            used = pd.read_stata(path, columns=stored, convert_categoricals=False, convert_dates=False)
        used = used.set_axis(positions, axis="columns").set_axis(pd.RangeIndex(1, len(used) + 1))
        texts = recoded([text for _, column in used.items() if column.dtype.kind == "O" for text in column.unique()])
        for j, column in used.items():
            if column.dtype == np.float32:
                used[j] = as_decimals(column.to_numpy())
            elif texts and column.dtype.kind == "O":
                used[j] = column.map(lambda text: texts.get(text, text))
        yield used

    names = recoded(columns)
    header = Header([names.get(column, column) for column in columns])
    return Source(header, frames, Conventions(missing=options.missing), remarks)
