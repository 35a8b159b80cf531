"""The default atlas's labels, with the numbers and colours of FreeSurfer's aseg."""

from collections.abc import Iterator

from .labels import Label, LabelTable

LOBES = ("frontal", "parietal", "temporal", "occipital", "insula", "cingulate")
CEREBRAL_WM, CORTEX, LATERAL_VENTRICLE, CEREBELLAR_WM, CEREBELLAR_CORTEX = 2, 3, 4, 7, 8
THALAMUS, CAUDATE, PUTAMEN, PALLIDUM, THIRD_VENTRICLE, FOURTH_VENTRICLE = 10, 11, 12, 13, 14, 15
BRAIN_STEM, HIPPOCAMPUS, AMYGDALA, OUTER_CSF, ACCUMBENS, VENTRAL_DC = 16, 17, 18, 24, 26, 28
TEMPORAL_HORN, RIGHT_CEREBRAL_WM, RIGHT_CORTEX, LESION = 5, 41, 42, 77
# A lobe's code is this plus its number, from 1. Saved results hold these codes.
LOBE_CODES = {CORTEX: 100, RIGHT_CORTEX: 110, CEREBRAL_WM: 120, RIGHT_CEREBRAL_WM: 130}

# By the left side's number: the right side's, the structure, its tissue and its colour.
_STRUCTURES = {
    CORTEX: (RIGHT_CORTEX, "cerebral cortex", "GM", "#cd3e4e"),
    CEREBRAL_WM: (RIGHT_CEREBRAL_WM, "cerebral white matter", "WM", "#f5f5f5"),
    LATERAL_VENTRICLE: (43, "lateral ventricle", "CSF", "#781286"),
    TEMPORAL_HORN: (44, "inferior lateral ventricle", "CSF", "#c43afa"),
    THALAMUS: (49, "thalamus", "GM", "#00760e"),
    CAUDATE: (50, "caudate", "GM", "#7abadc"),
    PUTAMEN: (51, "putamen", "GM", "#ec0db0"),
    PALLIDUM: (52, "pallidum", "GM", "#0c30ff"),
    ACCUMBENS: (58, "accumbens", "GM", "#ffa500"),
    HIPPOCAMPUS: (53, "hippocampus", "GM", "#dcd814"),
    AMYGDALA: (54, "amygdala", "GM", "#67ffff"),
    VENTRAL_DC: (60, "ventral diencephalon", "GM and WM", "#a52a2a"),
    CEREBELLAR_CORTEX: (47, "cerebellar cortex", "GM", "#e69422"),
    CEREBELLAR_WM: (46, "cerebellar white matter", "WM", "#dcf8a4"),
    THIRD_VENTRICLE: (None, "third ventricle", "CSF", "#ccb68e"),
    FOURTH_VENTRICLE: (None, "fourth ventricle", "CSF", "#2acca4"),
    BRAIN_STEM: (None, "brain stem", "GM and WM", "#779fb0"),
    OUTER_CSF: (None, "outer CSF", "CSF", "#3c3c3c"),
    LESION: (None, "white matter lesions", "WM", "#c846ff"),
}
LIMBIC_STRUCTURES = "hippocampus", "amygdala"  # They lie a thin sheet away from the cortex.
# Each is one connected component. Ventricles and folded sheets can be thinner than a voxel.
SOLID_STRUCTURES = (
    *("thalamus", "caudate", "putamen", "pallidum", "accumbens", *LIMBIC_STRUCTURES),
    *("ventral diencephalon", "brain stem"),
)


def _iter_labels() -> Iterator[Label]:
    for left, (right, structure, tissue, color) in _STRUCTURES.items():
        for number, side in ((left, "left"), (right, "right")) if right else ((left, None),):
            yield Label(number, number, structure, side, tissue, color, right or left)
            for n, lobe in enumerate(LOBES if right in LOBE_CODES else (), 1):
                code, right_code = LOBE_CODES[number] + n, LOBE_CODES[right or left] + n
                yield Label(code, number, structure, side, tissue, color, right_code, lobe)


LABELS = LabelTable(tuple(sorted(_iter_labels(), key=lambda row: bool(row.lobe))), LESION)
# Of a saved result that stores no table. Its lateral ventricles include the temporal horns.
LEGACY_LABELS = LabelTable(
    tuple(row for row in LABELS.rows if row.right_code != LABELS.right_codes[TEMPORAL_HORN]), LESION
)
