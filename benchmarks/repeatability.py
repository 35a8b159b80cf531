"""The variation in volumes when one anatomy is scanned again, with new noise and a new bias field.

python benchmarks/repeatability.py DATA
"""

import sys
from pathlib import Path

import numpy as np
from cases import simulate_case

from napari_tsem import segment

print("| Noise % | Bias % | Range of CSF, GM and WM over four scans, % | Mean error % |")
print("|---" * 4 + "|")
for subject, noise, bias in (("04", 3, 20), ("05", 5, 40), ("06", 9, 20)):
    anatomy, volumes = Path(sys.argv[1], f"anatomies/subject{subject}.nii.gz"), []
    for seed in range(10, 14):
        case = simulate_case(anatomy, ("t1",), noise, bias, 1, seed)
        volumes.append(segment(**case.images, mask=case.mask, spacing=1).volumes_ml)
    ranges = 100 * np.ptp(volumes, axis=0) / np.mean(volumes, axis=0)
    errors = 100 * (1000 * np.mean(volumes, axis=0) / case.volumes - 1)
    print(f"| {noise} | {bias} | {ranges.round(2)} | {errors.round(1)} |", flush=True)
