"""The `indexspan` command. Its modules import the library only when they run, so that `--help` is instant."""

import click

import indexspan
from indexspan.cli.compare import compare
from indexspan.cli.fit import fit
from indexspan.cli.margins import margins
from indexspan.cli.predict import predict
from indexspan.cli.session import Commands
from indexspan.cli.study import study


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(indexspan.__version__, prog_name="indexspan")
def main() -> None:
    """Dimension reduction for regression: many predictors to one index, many responses to a small span."""


main.add_command(fit)
main.add_command(compare)
main.add_command(margins)
main.add_command(predict)
main.add_command(study)
