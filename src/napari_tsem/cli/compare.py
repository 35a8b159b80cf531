"""`tsem compare`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ..errors import InputError
from ..settings import Settings
from . import options
from .display import print_notes, print_table, run_with_progress

SAVED_HELP = "Two saved results or label images, instead of scans."
DEFAULT_SEED_COUNT = 10  # As in `comparison.spread`, which is too slow to import for `--help`.


@options.expand_option_groups
def run_compare_command(
    context: Context,
    output_directory: options.Output,
    scans: options.Scans,
    settings: Settings,
    saved: Annotated[list[Path] | None, Argument(metavar="[FIRST SECOND]", help=SAVED_HELP)] = None,
    truth: Annotated[Path | None, Option(help="A label image to score both against.")] = None,
    seeds: Annotated[int, Option(help="The number of K-means seeds.", min=0)] = DEFAULT_SEED_COUNT,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare K-means, EM from K-means, TS-EM and DEM, or two saved results."""
    explicit = options.get_explicit_parameters(context)
    fit_parameters = explicit - {"saved", "output_directory", "truth", "overwrite"}
    if saved and (len(saved) != 2 or fit_parameters):
        raise InputError("Give either two saved results, or scans (--t1, ...) and how to fit them.")
    if settings.start == "kmeans":
        raise InputError("--init kmeans is the baseline of the comparison. Choose another --init.")

    from .. import comparison as c
    from ..io.write import check_writable
    from ..pipeline import warm_up

    truth_source = truth or (options.load_sample().truth if scans.sample else None)
    reference = None if truth_source is None else c.Labelling.from_source(truth_source)
    spread = c.Spread()
    check_writable(output_directory, () if overwrite else c.FILES)
    if saved:
        labellings = [c.Labelling.from_source(path) for path in saved]
        comparison, better = c.PanelComparison.from_panels(labellings, truth=reference), None
    else:
        # The atlas prior would mask the effect of the initialization, so here it is opt-in.
        settings = replace(settings, anatomy=settings.anatomy and "anatomy" in explicit)
        experiment = c.Experiment(run_with_progress(scans.prepare(settings.align)), settings)
        warm_up()  # Loading the kernels must not count as the first fit's time.
        for seed in range(seeds):
            variant = c.Variant("kmeans-em", settings.classes, seed)
            spread = run_with_progress(experiment.extend_spread(spread, variant, reference))
        seed = spread.median_row["seed"] if seeds and "seed" not in explicit else settings.seed
        variants = experiment.variants(seed)
        comparison = run_with_progress(experiment.compared(variants, reference))
        better = c.find_better_panel(variants, comparison, spread)
        print_notes(*comparison.notices)
    comparison.save(output_directory, overwrite, spread)
    print(comparison.caption)
    volumes, means = comparison.tabulate_volumes(), comparison.tabulate_means()
    for rows in filter(
        None, (volumes, means, comparison.tabulate_accuracy(spread), spread.table())
    ):
        print_table(rows)
        print()
    print(comparison.format_verdict(spread))
    if isinstance(better, c.Variant):
        is_seeded = better.kind == "kmeans-em"
        flags = f"--init kmeans --seed {better.seed}" if is_seeded else f"--method {better.kind}"
        flags += "" if settings.anatomy else " --no-anatomy"
        print(f"To get the best fit, run tsem segment with the same scans and options, and {flags}")
