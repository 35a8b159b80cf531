"""Text that reproduces a run: its command line, and a methods paragraph."""

import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields

from ..masking.kind import MaskKind
from ..settings import Settings
from .layout import EDITED_MASK
from .segmentation import Segmentation

# References, by in-text citation.
PAPERS = {
    " (Fwu and Djurić, 1997)": "Fwu JK, Djurić PM. EM algorithm for image segmentation "
    "initialized by a tree structure scheme. IEEE Transactions on Image Processing, 1997.",
    " (Boccignone et al., 2004)": "Boccignone G, Ferraro M, Napoletano P. Diffused expectation "
    "maximisation for image segmentation. Electronics Letters, 2004.",
    " (Fonov et al., 2011)": "Fonov V, Evans AC, Botteron K, Almli CR, McKinstry RC, Collins DL. "
    "Unbiased average age-appropriate atlases for pediatric studies. NeuroImage, 2011.",
}
_FWU, _BOCCIGNONE, _FONOV = PAPERS
INITIALIZATIONS = {
    "tree": "a tree of class splits" + _FWU,
    "kmeans": "K-means with k-means++ seeding",
    "random": "K-means from random voxels",
    "spread": "evenly spread classes",
}
_MASK_SENTENCES = {
    MaskKind.HEAD: "The brain was extracted automatically.",
    MaskKind.LOOSE: "Remnants of the skull and scalp were removed automatically.",
    MaskKind.STRIPPED: "The images were skull-stripped, and what remained was taken as the brain.",
    MaskKind.GIVEN: "A brain mask was supplied.",
}
_SAMPLE_FILES = {channel: f"sample_{channel}" for channel in ("t1", "t2", "pd", "flair")}


def format_command_line(result: Segmentation, paths: Mapping[str, str] | None = None) -> str:
    """Reproduces the fit, but not its edits. It is quoted for this platform's shell.

    `paths` gives files by role, as in `result.files`.
    """
    files, settings, argv = {**result.files, **(paths or {})}, result.settings, ["tsem", "segment"]
    if {channel: files[channel] for channel in result.channels} == _SAMPLE_FILES:
        argv.append("--sample")
        files = {role: file for role, file in files.items() if role not in result.channels}
    for role, file in files.items():
        flag = "other" if role.startswith("other") else role
        argv += [f"--{flag}", f"{role.upper()}_FILE" if file in ("", EDITED_MASK) else file]
    if result.mask_kind is MaskKind.NONE:
        argv += ["--mask", "none"]
    argv += ["-m", str(settings.classes), "--method", settings.method]
    for field in fields(Settings):
        value, flag = getattr(settings, field.name), field.name.replace("_", "-")
        if value == field.default or field.name in ("classes", "method"):
            continue
        if isinstance(value, bool):
            argv.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            argv += [f"--{flag}", str(value)]
    quote = _quote_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(map(quote, [*argv, "-o", "out"]))


def _quote_for_windows(argument: str) -> str:
    """Double quotes suit both cmd and PowerShell, unless either would expand what is in them."""
    if re.fullmatch(r"[\w\\/:.+-]+", argument):
        return argument
    if re.search(r'[$`"]|%.+%', argument):
        return "'" + argument.replace("'", "''") + "'"  # PowerShell's. cmd has no equivalent.
    return f'"{argument}"'


def format_methods_paragraph(result: Segmentation) -> str:
    """Every stage that was run, and then the references. Each paper is cited once."""
    parts = [*_describe_inputs(result), *_describe_model(result), *_describe_measures(result)]
    if result.edits:
        edits = "; ".join(dict.fromkeys(result.edits))
        parts.append(f"The result was then edited by hand ({edits}).")
    text, references = " ".join(parts), []
    for citation in sorted((key for key in PAPERS if key in text), key=text.find):
        before, _, after = text.partition(citation)
        text = before + citation + after.replace(citation, "")
        references.append(PAPERS[citation])
    return "\n\n".join([text, *references])


def _describe_inputs(result: Segmentation) -> Iterator[str]:
    names = ["other" if c.startswith("other") else c.upper() for c in result.channels]
    listed, count = ", ".join(names), result.settings.classes
    yield f"The images ({listed}) were segmented into {count} classes with {result.made_by}."
    if result.files.get("mask") == EDITED_MASK:
        yield "The brain mask was edited by hand."
    else:
        yield _MASK_SENTENCES.get(result.mask_kind, "No brain mask was used.")
    if len(names) > 1 and result.settings.align and result.grid.has_affine:
        yield f"The other images were aligned to the {names[0]} by rigid registration."
    if "exclude" in result.files:
        suffix = ", edited by hand," if result.files["exclude"] == EDITED_MASK else ""
        yield f"Voxels in an exclusion mask{suffix} were left out."
    if result.abnormal is not None:
        origins = {None: "detected automatically", EDITED_MASK: "outlined by hand"}
        origin = origins.get(result.files.get("abnormal"), "given as a mask")
        yield f"Any abnormal tissue was {origin}, and left out of the fit and the tissue volumes."


def _describe_model(result: Segmentation) -> Iterator[str]:
    settings, spatial = result.settings, "a Markov random field prior" + _FWU
    if settings.smoothing == 0:
        spatial = "no spatial smoothing"
    elif settings.method == "dem":
        spatial = "anisotropic diffusion of the class posteriors" + _BOCCIGNONE
    if settings.smoothing not in ("auto", 0):
        spatial += f" of strength {settings.smoothing:g}"
    yield (
        f"A Gaussian mixture was fitted by expectation maximisation with {spatial}, "
        f"starting from {INITIALIZATIONS[settings.start]}."
    )
    uses = ["give each tissue's prior"] if result.parcellation else []
    if not settings.as_published:
        bias = " and a smooth bias field" if settings.bias else ""
        yield f"The model included partial volume{bias}."
    if _has_template_mask(result):
        uses.append("find the brain")
    if uses:
        yield (
            f"The ICBM152 2009a template{_FONOV}, from the McConnell Brain Imaging Centre of the "
            f"Montreal Neurological Institute, was warped to the images to {' and to '.join(uses)}."
        )


def _has_template_mask(result: Segmentation) -> bool:
    """A result saved before 0.3 has one only if its fit used the template."""
    is_registered = all(notice.code != "no-template" for notice in result.notices)
    uses_template = result.settings.anatomy and not result.settings.as_published and is_registered
    is_current = not result.made_by.startswith(("napari-tsem 0.1.", "napari-tsem 0.2."))
    return result.mask_kind.is_extracted and (is_current or uses_template)


def _describe_measures(result: Segmentation) -> Iterator[str]:
    quantity = "posterior probabilities" if result.settings.as_published else "tissue fractions"
    yield f"Volumes are sums of {quantity}."
    if result.parcellation is None:
        return
    yield "Regions were carried over from napari-tsem's own model-labelled regions on the template."
    if result.intracranial_ml is not None:
        yield "The intracranial volume is that of the mask."
    if result.lesion_map:
        yield (
            "White matter lesions were found as voxels that are bright on FLAIR where the template "
            f"expects white matter, at a sensitivity of {result.lesion_map.sensitivity} out of "
            "100, and count as white matter."
        )
