"""Options that are common to several commands."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Exit, Option

from ..errors import InputError
from ..settings import INITS, MAX_CLASSES, METHODS, MIN_CLASSES, Settings
from ..startup import configure_process

if TYPE_CHECKING:
    from .. import samples
    from ..core.progress import Job
    from ..inputs import Inputs

Command = Callable[..., None]
ScanOption = partial(Option, rich_help_panel="Scans", show_default=False)
FitOption = partial(Option, rich_help_panel="Fit")
ABNORMAL_HELP = "Abnormal tissue: a mask file, auto (default: detect it) or none."

Classes = Annotated[int, FitOption("--classes", "-m", help=f"{MIN_CLASSES} to {MAX_CLASSES}.")]
Method = Annotated[str, FitOption(help=" or ".join(METHODS) + ".")]
Init = Annotated[str | None, FitOption(help=f"Initialization: {', '.join(INITS)}.")]
Smoothing = Annotated[str, FitOption(help="auto, or beta per neighbour (0 for none).")]
AsPublished = Annotated[bool, FitOption("--as-published", help="The paper's model and start.")]
Bias = Annotated[bool, FitOption(help="Fit a bias field.")]
Align = Annotated[bool, FitOption(help="Correct motion between scans.")]
Seed = Annotated[int, FitOption(help="For the kmeans and random initializations.")]
Anatomy = Annotated[bool, FitOption(help="Use the template; find regions.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"napari-tsem {version('napari-tsem')}")
        raise Exit


Version = Annotated[
    bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
]
Output = Annotated[Path, Option("--out", "-o", help="The output directory.", show_default=False)]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing results.")]


@dataclass(frozen=True)
class Scans:
    """The options that specify one head's scans."""

    t1: Annotated[Path | None, ScanOption(help="T1-weighted file or DICOM directory.")] = None
    t2: Annotated[Path | None, ScanOption(help="T2-weighted scan.")] = None
    pd: Annotated[Path | None, ScanOption(help="Proton-density scan.")] = None
    flair: Annotated[Path | None, ScanOption(help="FLAIR scan.")] = None
    other: Annotated[list[Path] | None, ScanOption(help="Any other channel. Repeatable.")] = None
    sample: Annotated[bool, ScanOption("--sample", help="Use the built-in simulated head.")] = False
    mask: Annotated[str, ScanOption(help="A file, auto (default: find brain) or none.")] = "auto"
    exclude: Annotated[Path | None, ScanOption(help="A mask of voxels to leave out.")] = None
    abnormal: Annotated[str, ScanOption(help=ABNORMAL_HELP)] = "auto"

    def prepare(self, align: bool) -> "Job[Inputs]":
        from ..inputs import name_sources
        from ..pipeline import prepare_inputs

        sources = name_sources(self.t1, self.t2, self.pd, self.flair, self.other)
        if bool(sources) == self.sample:
            raise InputError("Give scans (--t1, --t2, --pd, --flair, --other), or else --sample.")
        scans = sources or load_sample().scans
        return prepare_inputs(scans, self.mask, self.exclude, align=align, abnormal=self.abnormal)


def build_settings(
    classes: Classes = Settings.classes,
    method: Method = Settings.method,
    init: Init = Settings.init,
    smoothing: Smoothing = str(Settings.smoothing),
    as_published: AsPublished = Settings.as_published,
    bias: Bias = Settings.bias,
    align: Align = Settings.align,
    seed: Seed = Settings.seed,
    anatomy: Anatomy = Settings.anatomy,
) -> Settings:
    """The options of the fit."""
    values = dict(locals())
    with suppress(ValueError):  # `Settings` accepts "auto" and rejects any other string.
        values["smoothing"] = float(smoothing)
    return Settings(**values)


_FACTORIES: dict[object, Callable[..., Any]] = {Scans: Scans, Settings: build_settings}


def expand_option_groups(command: Command) -> Command:
    """A parameter of type `Scans` or `Settings` stands for that whole group of options.

    Such commands are compute-bound, so this also configures the process.
    """
    declared = inspect.signature(command).parameters.values()
    factories = {p.name: f for p in declared for t, f in _FACTORIES.items() if p.annotation is t}
    groups = {name: inspect.signature(factory).parameters for name, factory in factories.items()}
    expanded = [option for p in declared for option in groups.get(p.name, {p.name: p}).values()]

    @wraps(command)
    def run_command(**values: Any) -> None:
        for name, factory in factories.items():
            values[name] = factory(**{option: values.pop(option) for option in groups[name]})
        configure_process()
        command(**values)

    # Typer reads a command's options from its signature.
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in expanded]
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {p.name: p.annotation for p in parameters}
    return run_command


@cache
def load_sample() -> "samples.Sample":
    from ..samples import head

    return head()


def get_explicit_parameters(context: Context) -> set[str]:
    """The parameters that were given, and not left to their defaults."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source and source.name == "COMMANDLINE"}
