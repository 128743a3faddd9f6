"""How many of a source's own abnormal cases it takes to choose a threshold: python -m benchmarks.group_size SCORES.csv

The file has the columns source, label and score. For each source and size, abnormal cases are drawn from the source at
random, with replacement, and choose a threshold. Its sensitivity is then counted on all of the source's abnormal cases,
which stand for the source's future. The table gives the share of draws that land within 5 points of the aim.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from cxr_daemon.labels.csv_file import read_rows
from cxr_daemon.labels.measures import threshold_for
from cxr_daemon.terminal import print_table

AIM, TOLERANCE, DRAWS = 0.9, 0.05, 2000
SIZES = (20, 30, 40, 60, 80, 100, 120, 150, 200)
LEAST_SOURCE = 100


def landing(abnormal: np.ndarray, normal: np.ndarray, size: int) -> float:
    rng = np.random.default_rng(size)
    landed = 0
    for _ in range(DRAWS):
        scores = np.concatenate([rng.choice(abnormal, size), rng.choice(normal, min(size, len(normal)))])
        threshold = threshold_for(np.arange(len(scores)) < size, scores, AIM)
        landed += abs((abnormal >= threshold).mean() - AIM) <= TOLERANCE + 1e-9
    return landed / DRAWS


def main(path: Path) -> None:
    scores = defaultdict(lambda: ([], []))
    columns = {name: (name,) for name in ("source", "label", "score")}
    for _, row in read_rows(path, columns, list(columns)):
        if row["score"] and row["label"] != "not_frontal_chest":
            scores[row["source"]][row["label"] == "normal"].append(float(row["score"]))
    rows = [
        (source, len(abnormal), *(f"{landing(np.array(abnormal), np.array(normal), size):.0%}" for size in SIZES))
        for source, (abnormal, normal) in sorted(scores.items())
        if len(abnormal) >= LEAST_SOURCE
    ]
    print_table(("Source", "Abnormal", *map(str, SIZES)), rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
