"""`tsem segment`"""

from typing import Annotated

from typer import Option

from ..settings import Settings
from .display import print_notes, print_table, run_with_progress
from .options import Output, Overwrite, Scans, expand_option_groups

Prefix = Annotated[str | None, Option(help="The file name prefix. By default, the reference's.")]
FAST_NAMES_HELP = "Also write FSL FAST's _seg, _pve, _restore and _bias."


@expand_option_groups
def run_segment_command(
    output_directory: Output,
    scans: Scans,
    settings: Settings,
    prefix: Prefix = None,
    bias_files: Annotated[bool, Option(help="Write each field and corrected scan.")] = True,
    fast_names: Annotated[bool, Option("--fast-names", help=FAST_NAMES_HELP)] = False,
    slicer: Annotated[bool, Option("--slicer", help="Also write 3D Slicer's .seg.nrrd.")] = False,
    report: Annotated[bool, Option("--report", help="Also write an HTML report.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Segment one head's scans, save the result and print the class table."""
    from ..io.write import check_writable
    from ..pipeline import fit_inputs
    from ..result.layout import RECORD, REPORT, check_prefix, derive_prefix

    inputs = run_with_progress(scans.prepare(settings.align))
    prefix = prefix or derive_prefix(next(iter(inputs.files.values())))
    check_prefix(prefix)
    report_path = output_directory / (prefix + REPORT)
    check_writable(output_directory, [] if overwrite else [prefix + RECORD, report_path.name])
    report = report or report_path.exists()
    result = run_with_progress(fit_inputs(inputs, settings))
    result.save(
        output_directory,
        overwrite=overwrite,
        prefix=prefix,
        bias_files=bias_files,
        fast_names=fast_names,
        slicer=slicer,
    )
    if report:
        from ..report.pages import save_report

        save_report(result, report_path, overwrite)
    print_table(result.table())
    if result.intracranial_ml is not None:
        print(f"Intracranial volume: {result.intracranial_ml:.0f} mL")
    if result.lesion_ml is not None:
        print(f"White-matter lesions: {result.lesion_count}, {result.lesion_ml:.2f} mL in all")
    if result.abnormal_ml:
        print(f"Abnormal tissue: {result.abnormal_ml:.1f} mL")
    if result.excluded_ml:
        print(f"Excluded: {result.excluded_ml:.1f} mL")
    print_notes(*result.notices)
