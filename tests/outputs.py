"""Reading saved files without napari_tsem's readers, and running `tsem batch`."""

import csv
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from napari_tsem.cli import app


def read_voxels(path):
    return np.asanyarray(nib.load(path).dataobj)


def read_rows(path, key):
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    return {row[key]: row for row in csv.DictReader(lines, delimiter="\t")}


def read_column(name, output_directory="study"):
    rows = read_rows(f"{output_directory}/volumes.tsv", "scan")
    return {scan: row[name] for scan, row in rows.items()}


def run_batch_command(*options, output_directory="study"):
    with pytest.raises(SystemExit) as exit_info:
        app(["batch", "bids", output_directory, *options])
    return exit_info.value.code
