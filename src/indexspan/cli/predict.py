"""`indexspan predict`."""

import shutil
import sys
import tempfile
from dataclasses import replace
from functools import partial
from typing import IO, TYPE_CHECKING, Any

import click

import indexspan
from indexspan.cli.options import file_options, given
from indexspan.cli.session import computing, tell
from indexspan.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from indexspan.inputs.source import Parts
    from indexspan.inputs.table import Table


@click.command()
@click.argument("model_file", metavar="MODEL.json")
@click.argument("file")
@file_options
def predict(model_file: str, file: str, **options: Any) -> None:
    """Predict from a saved model, as CSV on standard output.

    There is one row for each row of FILE, blank where a predictor is missing. A classifier gives the predicted
    label and the probability of its second class.
    """
    if sys.stdout is None:
        raise InputError("cannot write the predictions: standard output is closed")
    # The rows wait in a temporary file, so that an error far down the input leaves no partial output.
    with computing(), tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as output:
        from indexspan.inputs.files import describe_path, open_data
        from indexspan.inputs.options import FileOptions

        model = indexspan.load(model_file)
        schema = model.schema_
        if schema.offset_given:
            raise InputError(
                "this model's offset was given as values, which a file cannot supply; fit it with a column"
            )
        designs = [design for design in (schema.design, schema.offset_design) if design]
        uses = [pair for design in designs for pair in design.uses.items()] or [
            (n, "numbers") for n in schema.variables
        ]
        # A level of the model is a label in this file too, even if it reads like a missing value.
        levels = [level for design in designs for factor in design.factors for level in factor.levels]
        earlier = replace(schema.file_options, keep=(*schema.file_options.keep, *map(str, levels)))
        with open_data(file, schema.variables, FileOptions(**given(options)), earlier) as source:
            n_rows, n_blank = source.in_parts(uses, partial(_write_predictions, model, output))
        blank = f"; {n_blank:,} incomplete have a blank prediction" if n_blank else ""
        tell(f"Read {n_rows:,} rows from {describe_path(file)} ({', '.join(source.remarks(uses))}){blank}.")
        output.seek(0)
        shutil.copyfileobj(output, sys.stdout)


def _write_predictions(model: Any, output: IO[str], parts: "Parts") -> tuple[int, int]:
    """The number of rows, and of those with no prediction."""
    from indexspan.present.progress import track

    output.seek(0)
    output.truncate()
    n_rows = n_blank = 0
    for table in track(parts(), None, "Predicting"):
        frame = _predictions(model, table)
        frame.to_csv(output, header=not n_rows, index=False, lineterminator="\n")
        n_rows += len(frame)
        n_blank += int(frame.iloc[:, -1].isna().sum())
    return n_rows, n_blank


def _predictions(model: Any, table: "Table") -> "pd.DataFrame":
    import numpy as np
    import pandas as pd

    if classes := model.schema_.classes:
        probabilities = model.predict_proba(table)
        labels = np.array([_as_text(label) for label in classes], dtype=object)[probabilities.argmax(axis=1)]
        labels[np.isnan(probabilities[:, 1])] = None
        return pd.DataFrame({"prediction": labels, _as_text(f"probability_{classes[1]}"): probabilities[:, 1]})
    values = model.predict(table).reshape(table.n_rows, -1)
    names = model.schema_.responses if values.shape[1] > 1 else ["prediction"]
    return pd.DataFrame(values, columns=[_as_text(name) for name in names])


def _as_text(label: object) -> object:
    """Keep a spreadsheet from taking a label for a formula, and a terminal from taking it for a command."""
    from indexspan.present.cells import printable

    if not isinstance(label, str):
        return label
    return "'" * (len(label) > 1 and label[0] in "=+-@") + printable(label)
