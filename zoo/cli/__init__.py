"""The `zoo` command. Heavy libraries are imported inside the commands, so that help and listing are instant."""

import gc
import os
import sys

import platformdirs
import typer

from graphs.core.errors import ModelError
from zoo.catalogue import blame_user_file
from zoo.cli import comparing, fitting, models, queries, simulations
from zoo.cli.checks import checked

app = typer.Typer(
    help="Probabilistic models for computational psychiatry. MODEL is a name from `zoo list`, a Python file, "
    "or a network file.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
)
app.command("list")(models.list_models)
for command in (
    *(models.show, models.draw, models.new, models.diff),
    *(queries.infer, comparing.compare, queries.decide, queries.replay),
    *(simulations.simulate, simulations.trial, simulations.sweep, simulations.reproduce, simulations.gallery),
    *(fitting.fit, fitting.recover, fitting.select, fitting.power),
):
    app.command()(checked(command))


def cache_compilations() -> None:
    """Through the environment, which JAX reads when it is imported, here and in workers."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = platformdirs.user_cache_path("beliefzoo")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def main() -> None:
    cache_compilations()
    gc.set_threshold(100_000)  # importing and tracing make millions of objects, and almost no garbage
    try:
        app(prog_name="zoo")
    except Exception as error:
        if (fault := error if isinstance(error, ModelError) else blame_user_file(error)) is None:
            raise
        print(f"zoo: {fault}", file=sys.stderr)
        sys.exit(2)
