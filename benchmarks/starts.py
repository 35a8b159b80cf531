"""The tree against ten K-means seeds on real scans, under the same atlas-free EM.

python benchmarks/starts.py DATA [--scans sri24 ...]
"""

import argparse
from pathlib import Path

from napari_tsem import Settings
from napari_tsem.core.fit import Estimate, Problem
from napari_tsem.core.progress import finish
from napari_tsem.pipeline import prepare_inputs
from napari_tsem.pipeline.presets import build_initializer, build_problem

CLASS_COUNTS, SEED_COUNT = range(2, 7), 10
T1_FLAIR = "t1", "flair"
SCANS = {  # By the prefix of their paths.
    "sri24/": ("t1", "t2", "pd"),
    "clinical-raw/": ("t1", "t2", "flair"),
    "clinical-coregistered/": ("t1", "t2", "flair"),
    **{f"real/lesions/{name}/": T1_FLAIR for name in ("P14", "patient07", "patient19")},
    **{f"real/flair/{name}/": T1_FLAIR for name in ("P1", "P3", "P52")},
    **{f"real/visits/patient01/visit{n}_": T1_FLAIR for n in (1, 2)},
    "real/unusual/glioma/": T1_FLAIR,
    "ixi/": ("t1",),
    "real/heads/IXI538/": ("t1",),
    "real/experts/1006/": ("t1",),
}


def fit_problem(problem: Problem, settings: Settings) -> Estimate:
    """The fit of `segment`, without labelling the voxels."""
    estimates = finish(problem.initialize(build_initializer(settings, "t1"), settings.classes))
    return finish(problem.fit(estimates))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--scans", nargs="+", choices=SCANS, default=SCANS)
    arguments = parser.parse_args()
    print(f"| Scan | {' | '.join(f'm = {m}' for m in CLASS_COUNTS)} |")
    print("|---" * (1 + len(CLASS_COUNTS)) + "|")
    for prefix in arguments.scans:
        files = {name: arguments.data / f"{prefix}{name}.nii.gz" for name in SCANS[prefix]}
        inputs, cells = finish(prepare_inputs(files)), []
        for classes in CLASS_COUNTS:
            problem = build_problem(inputs, Settings(classes))
            tree = fit_problem(problem, Settings(classes))
            seeds = (Settings(classes, init="kmeans", seed=n) for n in range(SEED_COUNT))
            best = min(fit_problem(problem, settings).history[-1] for settings in seeds)
            cells.append(f"{tree.history[-1] - best:+.4f}{'' if tree.converged else ', unsettled'}")
        print(f"| {prefix} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
