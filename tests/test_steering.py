import shlex

import nibabel as nib
import numpy as np
import phantom
import pytest
from scipy import ndimage
from spheres import MASK, TRUTH, compute_error_rate, create_labels, simulate_scan

from napari_tsem import InputError, Settings, load, segment, steering
from napari_tsem.core.progress import finish
from napari_tsem.pipeline import prepare_inputs
from napari_tsem.result.citation import format_command_line, format_methods_paragraph

CORE = create_labels((6,)) > 0


@pytest.fixture(scope="module")
def result():
    return segment(simulate_scan() + 14 * CORE, spacing=1)


def test_merge_adds_fractions(result):
    merged = steering.merge(result, 2, 1)
    assert merged.names == ("CSF", "GM + WM")
    np.testing.assert_array_equal(merged.labels, result.labels.clip(0, 2))
    np.testing.assert_allclose(merged.fraction(1), result.fractions[..., 1:].sum(axis=-1))
    assert result.means[1, 0] < merged.means[1, 0] < result.means[2, 0]


def test_split_leaves_other_classes_unchanged():
    result = segment(simulate_scan() + 20 * CORE, spacing=1, bias=False)
    split = finish(steering.split(result, 2))
    assert split.names == ("CSF", "GM", "WM a", "WM b")
    assert compute_error_rate(split.labels, TRUTH + CORE) < 0.002
    np.testing.assert_array_equal(split.fractions[..., :2], result.fractions[..., :2])
    np.testing.assert_allclose(steering.merge(split, 2, 3).fractions, result.fractions, atol=1e-6)


def test_edits_preserve_class_identity(result):
    restored = steering.merge(finish(steering.split(result, 0)), 0, 3)
    assert (restored.classes, restored.has_tissues) == (result.classes, True)
    assert steering.rename(result, 1, "Grey").classes[1].tissue == "GM"
    assert not steering.merge(result, 1, 2).has_tissues


def test_excluded_voxels_stay_in_brain_mask():
    result = steering.rename(segment(simulate_scan(), exclude=CORE, spacing=1), 0, "Fluid")
    np.testing.assert_array_equal(result.brain, MASK)
    assert result.excluded_ml == pytest.approx(CORE.sum() / 1000)


def test_confirming_strokes_change_no_other_labels():
    result = segment(t1=simulate_scan("t2", noise=10))
    strokes = np.zeros_like(TRUTH)
    strokes[24, 20:28, 20:28] = 3
    taught = finish(steering.teach(result, strokes))
    np.testing.assert_array_equal(taught.labels[strokes == 0], result.labels[strokes == 0])
    assert taught.notices == result.notices != ()


def test_corrective_stroke_relabels_only_similar_nearby_voxels():
    near, far = np.s_[20:28, 20:28, 14:18], np.s_[20:28, 20:28, 30:34]
    image = simulate_scan()
    image[near] -= 28
    image[far] -= 28
    result, strokes = segment(image, spacing=2.5, anatomy=False), np.zeros_like(TRUTH)
    strokes[22:26, 22:26, 16] = 3
    taught = finish(steering.teach(result, strokes))
    assert np.mean(result.labels[near] == 3) < 0.1
    assert np.mean(taught.labels[near] == 3) > 0.8
    np.testing.assert_array_equal(taught.labels[far], result.labels[far])
    assert np.mean(taught.labels[TRUTH == 2] == 2) > 0.99


def test_painted_labels_update_volumes_and_saved_files(result, tmp_path):
    edited = result.labels.copy()
    edited[CORE], edited[0, 0, :5], edited[24, 24, 40:] = 1, 2, 0
    painted = steering.painted(result, edited)
    painted.save(tmp_path)
    kept = edited == result.labels
    for actual in (painted, load(tmp_path)):
        np.testing.assert_array_equal(actual.labels, edited)
        np.testing.assert_array_equal(actual.fractions[~kept], np.eye(4)[edited[~kept], 1:])
        np.testing.assert_allclose(actual.fractions[kept], result.fractions[kept], atol=1e-4)
        assert actual.volumes_ml.sum() == pytest.approx(np.count_nonzero(edited) / 1000)
        assert actual.edits == ("painted",)
    with pytest.raises(InputError, match="Paint with 1 to 3"):
        steering.painted(result, edited + 1)


def test_strokes_keep_their_labels_and_create_new_class():
    result = segment(simulate_scan(), flair=simulate_scan("flair") + 60 * CORE)
    strokes = np.zeros_like(TRUTH)
    strokes[24, 24, 21:27], strokes[24, 24, 8] = 4, 3
    taught = finish(steering.teach(result, strokes))
    np.testing.assert_array_equal(taught.labels[strokes > 0], strokes[strokes > 0])
    assert taught.names == ("CSF", "GM", "WM", "Class 4")
    assert compute_error_rate(taught.labels, TRUTH + CORE) < 0.002


@pytest.mark.parametrize("seed", range(3))
def test_five_strokes_segment_real_lesions(data, seed):
    directory = data / "clinical-coregistered"
    result = segment(**{name: directory / f"{name}.nii.gz" for name in ("t1", "t2", "flair")})
    lesions = nib.load(directory / "lesions.nii.gz").get_fdata() > 0
    strokes = np.zeros(lesions.shape, np.uint8)
    candidates = np.argwhere(ndimage.binary_erosion(lesions))
    for x, y, z in np.random.default_rng(seed).choice(candidates, 5):
        strokes[x - 1 : x + 2, y - 4 : y + 5, z] = 4
    predicted = finish(steering.teach(result, strokes * lesions)).labels == 4
    assert 2 * np.sum(predicted & lesions) / (predicted.sum() + lesions.sum()) >= 0.6


def test_names_and_colors_are_validated_and_saved(result, tmp_path):
    renamed = steering.recolor(steering.rename(result, 0, "=1+1\t/é"), 0, "#AA0000")
    renamed.save(tmp_path)
    assert (load(tmp_path).names[0], load(tmp_path).colors[0]) == ("=1+1 /é", "#aa0000")
    assert "\t'=1+1 /é\t" in (tmp_path / "image_volumes.tsv").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="another class"):
        steering.rename(result, 0, "GM")
    with pytest.raises(InputError, match="#rrggbb, not 'red'"):
        steering.recolor(result, 0, "red")


@pytest.mark.parametrize("axis", range(3))
def test_preview_slice_matches_truth(axis):
    inputs = finish(prepare_inputs({"t2": simulate_scan("t2")}, MASK))
    labels = steering.preview_slice(inputs, Settings(), axis, 24)
    assert compute_error_rate(labels, TRUTH.take(24, axis)) < 0.01


@pytest.mark.parametrize("sigma", [10, 15])
def test_five_classes_are_suggested_for_five_class_slice(sigma):
    inputs = finish(prepare_inputs({"t1": phantom.create_five_class_slice(sigma)[0]}, "none"))
    suggestion = finish(steering.suggest_classes(inputs, Settings()))
    assert (suggestion.best, list(suggestion.scores)) == (5, [*range(1, 9)])


def test_three_classes_are_suggested_for_brain():
    head = phantom.create_head(voxel_mm=2)
    inputs = finish(prepare_inputs({"t1": head.images["t1"]}, head.mask, spacing=2))
    assert finish(steering.suggest_classes(inputs, Settings())).best == 3


def test_command_line_and_methods_reflect_settings():
    result = segment(simulate_scan(), method="dem", bias=False, smoothing=0.5, mask="none")
    assert shlex.split(format_command_line(result, {"t1": "a b;$x.nii"})) == [
        *("tsem", "segment", "--t1", "a b;$x.nii", "--mask", "none", "-m", "3"),
        *("--method", "dem", "--smoothing", "0.5", "--no-bias", "-o", "out"),
    ]
    paragraph = format_methods_paragraph(result)
    assert "Boccignone G" in paragraph
    assert "bias" not in paragraph


@pytest.mark.parametrize("k", [-1, 3])
def test_invalid_class_index_raises_input_error(result, k):
    for edit in (
        lambda: steering.rename(result, k, "Lesion"),
        lambda: steering.recolor(result, k, "#ff0000"),
        lambda: steering.merge(result, 1, k),
        lambda: finish(steering.split(result, k)),
    ):
        with pytest.raises(InputError, match=f"no class {k}"):
            edit()
