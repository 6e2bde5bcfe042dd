"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import logging
import os
import warnings
from functools import partial
from typing import Any

import click

from mrflearn import __version__
from mrflearn.cli import experiments, predicting, tools
from mrflearn.cli.failure import reporting_failure
from mrflearn.runtime.errors import listening
from mrflearn.runtime.ranks import launch

# mrflearn runs its own threads. A BLAS that loads later would add more, and the order of its sums depends
# on their number. OMP_NUM_THREADS is left as the user set it, since it limits our own.
_BLAS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        os.environ.update(dict.fromkeys(_BLAS, "1"))
        # Importing numba makes a great many lasting objects, and searching them for cycles, on the way and
        # again at exit, would be a large part of a short command.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        # The readers say themselves what is wrong with a file.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        for library in ("tifffile", "imagecodecs"):
            logging.getLogger(library).setLevel(logging.CRITICAL)
        given: set[str] = set()
        with reporting_failure(), listening(partial(_show_warning, given)):
            result = super().invoke(ctx)
        if given and ctx.meta.get("strict") and launch().rank == 0:
            ctx.exit(3)
        return result


def _show_warning(given: set[str], message: str) -> None:
    if message not in given and launch().rank == 0:
        given.add(message)
        click.echo(f"warning: {message}", err=True)


@click.group(
    cls=_Commands,
    commands=[
        predicting.refine,
        predicting.match,
        experiments.run,
        experiments.train,
        predicting.infer,
        experiments.evaluate,
        experiments.compare,
        tools.solve,
        experiments.init,
        experiments.check,
        tools.make_denoise_data,
        tools.fetch_data,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="mrflearn")
def main() -> None:
    """Learn the parameters of Markov random fields by max-margin learning with dual decomposition.

    SPEC is a YAML file or the name of a bundled experiment. Try: mrflearn run denoise
    """
