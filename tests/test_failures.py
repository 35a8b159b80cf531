"""Common failure modes of tissue segmentation, each on a small input."""

import gzip
import itertools
import os
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from spheres import MASK, MEANS, TRUTH, compute_error_rate, create_labels, simulate_scan, to_nifti

from napari_tsem import InputError, Settings, load, segment
from napari_tsem.core import convergence
from napari_tsem.core.progress import finish
from napari_tsem.pipeline import prepare_inputs
from napari_tsem.pipeline.presets import build_problem

TISSUES = ("CSF", "GM", "WM")
COUNTS = np.bincount(TRUTH.ravel())[1:]


def assert_tissues_match(result, truth=TRUTH, max_error=0.001):
    assert result.names == TISSUES
    assert compute_error_rate(result.labels, truth) <= max_error
    assert np.isfinite(result.fractions).all()


class TestClassNames:
    @pytest.mark.parametrize("contrasts", [*zip(MEANS), *itertools.combinations(MEANS, 2)])
    def test_any_contrasts(self, contrasts):
        result = segment(**{contrast: simulate_scan(contrast) for contrast in contrasts})
        assert_tissues_match(result, max_error=0.002)
        expected_codes = ["no-template"] if "t1" in contrasts else ["no-t1", "no-template"]
        assert [notice.code for notice in result.notices] == expected_codes

    @pytest.mark.parametrize("contrast", ["t1", "t2"])
    def test_two_percent_csf(self, contrast):
        truth = create_labels((22, 21.85, 15))
        assert np.mean(truth[truth > 0] == 1) < 0.025
        assert_tissues_match(segment(**{contrast: simulate_scan(contrast, truth=truth)}), truth)

    @pytest.mark.parametrize(("actual", "declared"), [("t2", "t1"), ("t1", "t2"), ("t1", "pd")])
    def test_misdeclared_contrast(self, actual, declared):
        result = segment(**{declared: simulate_scan(actual)})
        assert_tissues_match(result)
        [notice] = [notice for notice in result.notices if notice.code == "wrong-contrast"]
        assert f"given as {declared.upper()}" in notice

    def test_undeclared_contrast(self):
        assert_tissues_match(segment(other=[simulate_scan("t2")]))

    @pytest.mark.parametrize("classes", [2, 4])
    def test_other_class_counts_are_not_named(self, classes):
        assert segment(simulate_scan(), classes=classes).names[:2] == ("Class 1", "Class 2")

    @pytest.mark.parametrize("mask", ["auto", MASK])
    def test_no_brain(self, mask):
        slabs = np.indices((48, 48, 48))[0] // 16 + 1
        result = segment(simulate_scan(truth=slabs), mask=mask)
        assert result.names == ("Class 1", "Class 2", "Class 3")
        assert {notice.code for notice in result.notices} & {"no-brain", "unnamed"}

    def test_names_rows_and_labels_agree_after_saving(self, tmp_path):
        segment(t2=to_nifti(simulate_scan("t2"))).save(tmp_path)
        result = load(tmp_path)
        for label, name in enumerate(TISSUES, 1):
            saved = nib.load(tmp_path / f"image_label-{name}_probseg.nii.gz").get_fdata()
            assert saved[label == TRUTH].mean() > 0.98
            row = result.table()[label - 1]
            assert (row["index"], row["name"]) == (label, name)
            assert row["volume_ml"] == pytest.approx(COUNTS[label - 1] / 1000, rel=0.01)


@pytest.mark.parametrize("settings", [{}, {"method": "dem"}, {"init": "kmeans"}])
def test_hot_voxels_do_not_form_a_class(settings):
    image, hot_indices = simulate_scan(), np.argwhere(TRUTH == 3)[::900][:10]
    image[tuple(hot_indices.T)] = 50 * 120
    result = segment(image, **settings)
    assert_tissues_match(result)
    np.testing.assert_allclose(
        result.means[:, 0], segment(simulate_scan(), **settings).means[:, 0], atol=0.05
    )


class TestDegenerateInputs:
    def test_mostly_zeros(self):
        assert_tissues_match(segment(np.pad(simulate_scan(), 60)), np.pad(TRUTH, 60))

    @pytest.mark.parametrize("settings", [{}, {"method": "dem"}, {"as_published": True}])
    def test_no_noise(self, settings):
        assert_tissues_match(segment(simulate_scan(noise=0), **settings), max_error=0)

    def test_zero_variance_class(self):
        assert_tissues_match(segment(np.where(TRUTH == 3, 120, simulate_scan())))

    def test_too_few_values(self):
        with pytest.raises(InputError, match="only 2 different values"):
            segment(1.0 + (TRUTH == 3), mask=MASK, classes=5)

    @pytest.mark.parametrize("mask", ["auto", "none", MASK])
    def test_constant(self, mask):
        with pytest.raises(InputError, match="constant"):
            segment(np.full(MASK.shape, 7.0), mask=mask)

    @pytest.mark.parametrize("voxel_count", [0, 4])
    def test_tiny_mask(self, voxel_count):
        mask = np.zeros_like(MASK)
        mask[24, 24, 20 : 20 + voxel_count] = True
        with pytest.raises(InputError, match="mask is empty"):
            segment(simulate_scan(), mask=mask)

    @pytest.mark.parametrize("min_label", [2, 3])
    @pytest.mark.parametrize("blur", [0, 1])
    def test_mask_without_a_tissue_gives_unnamed_classes(self, min_label, blur):
        signal = simulate_scan(noise=0)
        image = ndimage.gaussian_filter(signal, blur) + simulate_scan() - signal
        result = segment(image, mask=min_label <= TRUTH, spacing=1)
        assert not set(result.names) & set(TISSUES)
        assert any("not named" in notice for notice in result.notices)


def test_overlapping_classes_converge_near_the_max_iter_solution(monkeypatch):
    image = simulate_scan(noise=18)
    result = segment(image, mask=MASK)
    monkeypatch.setattr(convergence.Run, "has_converged", False)
    unconverged = segment(image, mask=MASK)
    assert (result.converged, unconverged.converged) == (True, False)
    assert unconverged.notices[0].code == "unsettled"
    np.testing.assert_allclose(result.means, unconverged.means, atol=0.03 * 18)


THREAD_SCRIPT = """
import hashlib, napari_tsem, phantom
head = phantom.create_head(voxel_mm=2)
for method in ("ts-em", "dem"):
    result = napari_tsem.segment(**head.images, mask=head.mask, spacing=2, method=method)
    assert result.regions is not None and result.regions.any(), "The atlas was not registered."
    arrays = result.labels, result.fractions, result.regions, result.lesions
    print(hashlib.sha1(b"".join(array.tobytes() for array in arrays)).hexdigest())
"""


def test_default_fit_is_identical_across_processes_and_thread_counts():
    def compute_digests(thread_count):
        limits = dict.fromkeys(("NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(thread_count))
        environment = os.environ | limits | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", THREAD_SCRIPT]
        return subprocess.check_output(command, env=environment).split()

    expected = compute_digests(1)
    assert len(set(expected)) == 2
    assert compute_digests(8) == expected


class TestIntensities:
    @pytest.mark.parametrize(
        "transform",
        [lambda a: a - 60, lambda a: (a - a[MASK].mean()) / a[MASK].std(), lambda a: a + 5000],
    )
    def test_intensity_offset_preserves_labels(self, transform):
        result = segment(transform(simulate_scan()), mask=MASK)
        np.testing.assert_array_equal(result.labels, segment(simulate_scan(), mask=MASK).labels)
        assert result.names == TISSUES

    def test_channel_scale_preserves_labels(self):
        t1, t2 = simulate_scan(noise=12), simulate_scan("t2", noise=12)
        np.testing.assert_array_equal(segment(t1, t2 * 1000).labels, segment(t1, t2).labels)

    @pytest.mark.parametrize("extra", ["noise", "copy"])
    def test_uninformative_channel_does_not_increase_error(self, extra):
        t1 = simulate_scan(noise=14)
        other = t1 if extra == "copy" else np.random.default_rng(1).normal(100, 30, t1.shape)
        baseline = compute_error_rate(segment(t1, mask=MASK).labels)
        assert_tissues_match(segment(t1, other=[other], mask=MASK), max_error=baseline + 0.002)

    def test_nan_slab_and_one_inf(self):
        t1, t2 = simulate_scan(), simulate_scan("t2")
        t2[:, :, 20:30], t1[24, 24, 10] = np.nan, np.inf
        result = segment(t1, t2, mask=MASK)
        assert_tissues_match(result)
        assert "T1 has no value for 1 of" in result.notices[0]
        assert f"T2 has no value for {MASK[:, :, 20:30].sum():,} of" in result.notices[1]

    def test_voxel_missing_in_all_channels_is_excluded(self):
        t1 = simulate_scan()
        t1[24, 24, 24] = np.nan
        result = segment(t1, mask=MASK)
        assert result.labels[24, 24, 24] == 0
        assert result.voxel_counts.sum() == MASK.sum() - 1


@pytest.mark.parametrize("percent", [0, 20, 40])
def test_bias_correction_recovers_field_without_increasing_error(percent):
    field = 1 + percent / 100 * np.linspace(-0.5, 0.5, 48)[:, None, None] * np.ones(MASK.shape)
    image = simulate_scan(noise=0) * field + simulate_scan(noise=12) - simulate_scan(noise=0)
    on, off = segment(image, mask=MASK), segment(image, mask=MASK, bias=False)
    max_error = compute_error_rate(off.labels) * (0.8 if percent == 40 else 1) + 0.0003
    assert compute_error_rate(on.labels) <= max_error
    np.testing.assert_allclose(on.bias_field()[MASK], field[MASK], atol=0.05)
    np.testing.assert_allclose((on.corrected() * on.bias_field())[MASK], image[MASK], 1e-4, 1e-3)
    assert off.bias_field() is None


def test_excluded_voxels_have_no_labels_fractions_or_volume():
    lesion = create_labels((6,)) > 0
    result = segment(np.where(lesion, 80, simulate_scan()), exclude=lesion, spacing=1)
    assert_tissues_match(result, TRUTH * ~lesion)
    assert not result.labels[lesion].any()
    assert not result.fractions[lesion].any()
    np.testing.assert_allclose(1000 * result.volumes_ml, COUNTS - [0, 0, lesion.sum()], rtol=0.01)


def to_other_grid(array, grid_kind):
    affine = np.eye(4)
    if grid_kind == "thick":
        array, affine[2, 2:] = array[:, :, 1::3], (3, 1)
    elif grid_kind == "flipped":
        array, affine[0] = array[::-1], (-1, 0, 0, 47)
    else:
        array, affine[1, 3] = np.roll(np.pad(array, [(0, 0), (0, 9), (0, 0)]), 7, 1), -7
    return to_nifti(array, affine)


class TestGrids:
    @pytest.mark.parametrize("grid_kind", ["thick", "flipped", "shifted"])
    def test_channel_on_other_grid(self, grid_kind):
        result = segment(to_nifti(simulate_scan()), to_other_grid(simulate_scan("t2"), grid_kind))
        assert_tissues_match(result)
        np.testing.assert_allclose(result.means[:, 1], MEANS["t2"], rtol=0.08)

    @pytest.mark.parametrize("grid_kind", ["thick", "flipped", "shifted"])
    def test_mask_on_other_grid(self, grid_kind):
        half = MASK & (np.indices(MASK.shape)[0] < 30)
        result = segment(
            to_nifti(simulate_scan()), mask=to_other_grid(half.astype(np.uint8), grid_kind)
        )
        assert np.mean(result.mask != half) <= (0.02 if grid_kind == "thick" else 0)

    def test_rounding_in_a_header_causes_no_resampling(self):
        t2 = simulate_scan("t2")
        result = segment(to_nifti(simulate_scan()), to_nifti(t2, np.eye(4) + 1e-4 * np.eye(4, k=3)))
        np.testing.assert_array_equal(result.inputs.channels["t2"], t2)

    @pytest.mark.parametrize("align", [True, False])
    def test_no_overlap_names_both_files(self, tmp_path, align):
        noise = np.random.default_rng(0).random(MASK.shape, np.float32)
        nib.save(to_nifti(simulate_scan()), tmp_path / "here.nii")
        nib.save(to_nifti(noise, np.eye(4) + 500 * np.eye(4, k=3)), tmp_path / "there.nii")
        with pytest.raises(InputError, match=r"there\.nii.*here\.nii"):
            segment(tmp_path / "here.nii", tmp_path / "there.nii", align=align)

    def test_arrays_of_two_shapes(self):
        with pytest.raises(InputError, match="no geometry"):
            segment(simulate_scan(), simulate_scan("t2")[:40])


class TestHeaders:
    @pytest.mark.parametrize(("unit", "size"), [("mm", 2), ("meter", 0.002), ("micron", 2000)])
    def test_spatial_units_and_singleton_fourth_axis(self, unit, size):
        image = to_nifti(simulate_scan()[..., None], np.diag([size, size, size, 1]))
        image.header.set_xyzt_units(unit, "sec")
        np.testing.assert_allclose(segment(image).volumes_ml, COUNTS * 0.008, rtol=0.01)

    @pytest.mark.parametrize("index", [np.s_[:, :, 24], np.s_[:, :, 24:25], np.s_[24:25]])
    def test_single_slice(self, index, tmp_path):
        result = segment(to_nifti(simulate_scan()[index], np.diag([2, 2, 5, 1])))
        assert_tissues_match(result, TRUTH[index])
        counts = np.bincount(TRUTH[index].ravel())[1:]
        np.testing.assert_allclose(result.volumes_ml, counts * 0.02, rtol=0.02)
        result.save(tmp_path)
        np.testing.assert_array_equal(load(tmp_path).labels, result.labels)
        np.testing.assert_allclose(load(tmp_path).volumes_ml, result.volumes_ml, rtol=1e-4)

    def test_time_series(self):
        with pytest.raises(InputError, match=r"several volumes.*slicer\[\.\.\., 0\]"):
            segment(to_nifti(np.stack([simulate_scan()] * 2, axis=-1)))

    def test_sagittal_tilted_scaled_integers_keep_their_grid(self, tmp_path):
        affine = np.array([[0, 0, -1.5, 9], [-1, 0, 0, 4], [0, 1, 0, -7], [0, 0, 0, 1]])
        affine[:3, :3] = Rotation.from_euler("x", 10, degrees=True).as_matrix() @ affine[:3, :3]
        image = to_nifti(simulate_scan(), affine)
        image.set_qform(np.diag([1, 1, 1.5, 1]), "scanner")
        image.set_data_dtype(np.int16)
        image.header["descrip"] = image.header["aux_file"] = b"Jane Doe"
        image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Jane Doe"))
        (tmp_path / "Jane Doe").mkdir()
        nib.save(image, path := tmp_path / "Jane Doe" / "scan.nii.gz")
        source = nib.load(path)
        assert source.dataobj.slope != 1

        for file in segment(path).save(tmp_path / "out", fast_names=True, slicer=True):
            is_compressed = file.suffix == ".gz"
            assert b"Jane" not in (gzip.decompress if is_compressed else bytes)(file.read_bytes())
            for form in ("get_qform", "get_sform") if is_compressed else ():
                saved, expected = (getattr(i, form)(coded=True) for i in (nib.load(file), source))
                np.testing.assert_array_equal(saved[0], expected[0])
                assert saved[1] == expected[1]
        saved = nib.load(tmp_path / "out" / "scan_dseg.nii.gz")
        assert (saved.get_data_dtype(), saved.dataobj.slope, saved.dataobj.inter) == ("u1", 1, 0)
        assert compute_error_rate(np.asarray(saved.dataobj)) < 0.001


def test_problem_is_cropped_to_mask_bounding_box():
    inputs = finish(prepare_inputs({"t1": np.pad(simulate_scan(), 100)}))
    problem = build_problem(inputs, Settings())
    assert max(problem.voxels.lattice.mask.shape) <= 45
    assert problem.voxels.values.size == MASK.sum()


class TestFiles:
    @pytest.mark.parametrize(
        ("byte_count", "cause"), [(0, "empty"), (50, "damaged"), (9000, "damaged")]
    )
    def test_truncated_file(self, tmp_path, byte_count, cause):
        nib.save(to_nifti(simulate_scan()), path := tmp_path / "cut.nii.gz")
        path.write_bytes(path.read_bytes()[:byte_count])
        with pytest.raises(InputError, match=rf"cut\.nii\.gz.*{cause}"):
            segment(path)

    def test_missing_file(self, tmp_path):
        with pytest.raises(InputError, match=r"absent\.nii: no such file"):
            segment(tmp_path / "absent.nii")

    def test_header_shape_above_size_limit(self, tmp_path):
        header = nib.Nifti1Header()
        header.set_data_shape((10_000,) * 3)
        (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(100))
        with pytest.raises(InputError, match=r"huge\.nii.*beyond the limit"):
            segment(tmp_path / "huge.nii")

    def test_output_directory_not_writable(self, tmp_path):
        (tmp_path / "file").touch()
        with pytest.raises(InputError, match=r"Cannot write to .*file"):
            segment(simulate_scan()).save(tmp_path / "file" / "out")
