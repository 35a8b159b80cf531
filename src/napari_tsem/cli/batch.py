"""`tsem batch`"""

import sys
from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option
from typer.core import TyperCommand, TyperOption

from ..errors import InputError
from ..masking.kind import MaskKind
from ..settings import Settings
from . import options
from .display import print_notes, run_with_progress

if TYPE_CHECKING:
    from ..cohort.batch import BatchResult
    from ..cohort.listing import Study

EXIT_SCANS_FAILED = 1
_LABEL_OPTION = "--participant-label"
_ANALYSIS_LEVELS = ("participant", "group")

RunOption = partial(Option, rich_help_panel="Running", show_default=False)
Source = Annotated[Path, Argument(metavar="INPUT", help="A BIDS directory, or a CSV or TSV list.")]
Labels = Annotated[list[str] | None, Option(_LABEL_OPTION, help="Only these subjects: 01 02 ...")]
RecordPath = Annotated[Path | None, Option("--settings", help="An earlier result's *_dseg.json.")]
Jobs = Annotated[int | None, RunOption(help="Concurrent scans. By default, one per core.", min=1)]
CpuCount = Annotated[int | None, RunOption("--n-cpus", "--nprocs", help="Maximum cores.", min=1)]
MemoryGb = Annotated[
    float | None,
    RunOption("--memory-gb", "--mem-gb", help="By default, most of what is free.", min=0.1),
]
MemoryMb = Annotated[int | None, RunOption("--mem-mb", help="As --memory-gb, in MB.", min=100)]
SkipValidation = Annotated[
    bool, RunOption("--skip-bids-validator", "--skip-bids-validation", help="Ignored: none is run.")
]


class BidsAppCommand(TyperCommand):
    """Accepts the BIDS App syntax that Typer lacks: `_` for `-`, and several labels per option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        parameters = (p for p in self.params if isinstance(p, TyperOption) and not p.is_flag)
        value_options = {name for parameter in parameters for name in parameter.opts}
        return super().parse_args(ctx, _normalize_arguments(args, value_options))


def _normalize_arguments(arguments: list[str], value_options: set[str]) -> list[str]:
    """Hyphenates option names, and repeats --participant-label for each additional label."""
    normalized: list[str] = []
    label_indices: list[int] = []
    path_count, option = 0, ""
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            positionals = list(remaining)
            path_count += len(positionals)
            normalized += [argument, *positionals]
        elif argument.startswith("-"):
            name, separator, value = argument.partition("=")
            option = name.replace("_", "-")
            normalized.append(option + separator + value)
            if option in value_options and not separator:
                normalized += islice(remaining, 1)
        else:
            if argument not in _ANALYSIS_LEVELS:
                if option == _LABEL_OPTION:
                    label_indices.append(len(normalized))
                else:
                    path_count += 1
            normalized.append(argument)
    # If INPUT or OUT is still missing, the last values after the option are those paths.
    label_count = max(0, len(label_indices) - max(0, 2 - path_count))
    for index in label_indices[:label_count]:
        normalized[index] = f"{_LABEL_OPTION}={normalized[index]}"
    return normalized


@options.expand_option_groups
def run_batch_command(
    context: Context,
    source: Source,
    output_directory: Annotated[Path, Argument(metavar="OUT", help="The output directory.")],
    settings: Settings,
    level: Annotated[str, Argument(help="Only participant, as in a BIDS App.")] = "participant",
    participants: Labels = None,
    contrasts: Annotated[str, Option(help="Use only these, as in t1,t2. By default, all.")] = "",
    record_path: RecordPath = None,
    mask: Annotated[str, Option(help="auto or none, for scans that list no mask.")] = "auto",
    jobs: Jobs = None,
    cpu_count: CpuCount = None,
    memory_gb: MemoryGb = None,
    memory_mb: MemoryMb = None,
    scheduler: Annotated[str | None, RunOption(help="The address of a Dask scheduler.")] = None,
    skip_validation: SkipValidation = False,
    version: options.Version = False,
) -> None:
    """Segment a whole study into one table and a review page. Run it again to resume."""
    if level != "participant":
        raise InputError(f"The only level is participant, not {level!r}. It writes the table too.")
    if memory_mb is not None:
        if memory_gb is not None:
            raise InputError("--mem-mb and --memory-gb set the same limit. Give only one of them.")
        memory_gb = memory_mb / 1000

    from ..cohort.batch import Resources, run_batch
    from ..cohort.format1 import is_legacy_without_anatomy
    from ..cohort.listing import list_study

    study = list_study(source, participants or (), contrasts.lower().replace(",", " ").split())
    print_notes(*study.notes)
    explicit = options.get_explicit_parameters(context)
    if record_path is not None:
        saved_settings, saved_mask = _read_settings(record_path, study)
        overrides = {name: value for name, value in asdict(settings).items() if name in explicit}
        settings = replace(saved_settings, **overrides)
        mask = mask if "mask" in explicit else saved_mask
    elif "anatomy" not in explicit and is_legacy_without_anatomy(output_directory):
        print_notes("This study began without anatomy, and resumes so. --anatomy segments it anew.")
        settings = replace(settings, anatomy=False)
    resources = Resources(jobs, cpu_count, memory_gb, scheduler)
    job = run_batch(study, output_directory, settings, mask, resources, _print_failure)
    result = run_with_progress(job)
    _print_summary(result, study, output_directory)
    if any(entry.status in ("failed", "pending") for entry in result.entries):
        raise Exit(EXIT_SCANS_FAILED)


def _read_settings(path: Path, study: "Study") -> tuple[Settings, str]:
    """The settings and the mask mode in a result's record."""
    from ..result.record import find_record, read_record

    record = read_record(find_record(path))
    try:
        settings, channels = Settings.from_record(record["settings"]), list(record["channels"])
        mask, edits = record["mask"], record["edits"]
        if missing := settings.to_record().keys() - record["settings"].keys():
            raise KeyError(min(missing))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: incomplete ({error}). Give a record as it was saved.") from None
    if any(list(case.channels) != channels for case in study.cases if case.channels):
        print_notes(f"{path.name} used {'+'.join(channels)}, unlike some scans. See --contrasts.")
    if edits or mask == MaskKind.GIVEN:
        print_notes(f"Only the settings of {path.name} are used, not its mask file or hand edits.")
    return settings, "none" if mask == MaskKind.NONE else "auto"


def _print_failure(name: str, message: str) -> None:
    print(f"{name} failed: {message}", file=sys.stderr)


def _print_summary(result: "BatchResult", study: "Study", root: Path) -> None:
    from ..cohort.dataset import INDEX_PAGE, REGIONS_TABLE, VOLUMES_TABLE

    entries, unlisted = result.entries, result.unlisted_entries
    for entry in entries:
        if entry.status == "failed" and entry.record:  # It ran, so it has not been reported yet.
            _print_failure(entry.name, entry.cause)
    if unlisted and study.has_all_participants:
        print_notes(
            f"The table keeps {len(unlisted)} scans that this input does not list, such as "
            f"{unlisted[0].name}. To drop one, delete its files from {root} and run again."
        )
    counts = Counter(entry.status for entry in entries)
    statuses = ", ".join(f"{counts[status]} {status}" for status in sorted(counts))
    flagged_count = sum(bool(entry.doubts) and not entry.review for entry in entries)
    skipped_count = len(entries) - result.task_count
    print(f"Scans: {statuses}. Doubtful: {flagged_count}. Already done: {skipped_count}.")
    print(f"Tables: {root / VOLUMES_TABLE}, {root / REGIONS_TABLE}\nReview: {root / INDEX_PAGE}")
