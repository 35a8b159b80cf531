"""The `tsem` command. Each command imports what it needs, so that `--help` is instant."""

import io
import sys

import typer

from ..errors import OUT_OF_MEMORY_MESSAGE, InputError, is_out_of_memory
from .batch import BidsAppCommand, run_batch_command
from .compare import run_compare_command
from .options import Version
from .segment import run_segment_command
from .view import view

EXIT_BAD_INPUT = 2  # As for an invalid option.

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("segment")(run_segment_command)
app.command("compare")(run_compare_command)
app.command("batch", cls=BidsAppCommand)(run_batch_command)
app.command("view")(view)


@app.callback()
def handle_global_options(version: Version = False) -> None:
    """Segment brain MRI into tissues, regions and lesions."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A pipe on Windows lacks many characters.
            stream.reconfigure(errors="replace")
    try:
        app()
    except Exception as error:
        if not (isinstance(error, InputError) or is_out_of_memory(error)):
            raise
        print(
            f"Error: {OUT_OF_MEMORY_MESSAGE if is_out_of_memory(error) else error}", file=sys.stderr
        )
        sys.exit(EXIT_BAD_INPUT)
