"""The papers' measures of a run: the likeliest class, uncalibrated, with COVID-19 as the positive class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cxr_daemon.domain.verdict import NORMAL
from cxr_daemon.inference.pixels import Array
from cxr_daemon.inference.scoring import softmax
from cxr_daemon.labels.case import Case
from cxr_daemon.labels.measures import auc, decimal, percent, share
from cxr_training.data.images import prepared
from cxr_training.data.protocols import as_trained
from cxr_training.errors import TrainingError
from cxr_training.evaluation.metrics import bootstrap, f1
from cxr_training.runs import Run
from cxr_training.stored import of_run

_COVID = 0


def paper_figures(folder: Path, cases: Sequence[Case]) -> dict[str, str]:
    run = Run.read_finished(folder)
    classes = run.plan.classes
    test = [case for case in as_trained(cases, run.plan) if case.split == "test" and case.label in classes]
    if run.plan.recipe.family != "paper" or not any(case.label == "covid19" for case in test):
        raise TrainingError(f"{folder} must be a run of a paper's recipe, with COVID-19 in its train and test splits")
    truth, by_class = np.array([classes.index(case.label) for case in test]), _probabilities(folder, test)
    covid, called = truth == _COVID, by_class.argmax(axis=1) == _COVID
    outside = [case for case in cases if case.split == "external" and case.label == NORMAL]
    miscalled = share(_probabilities(folder, outside).argmax(axis=1) == _COVID) if outside else None
    return {
        "run": folder.name,
        "epochs": str(len(run.history)),
        "accuracy": percent(share(by_class.argmax(axis=1) == truth)),
        "precision": percent(share(covid[called])),
        "recall": percent(share(called[covid])),
        "F1": percent(bootstrap(f1, covid, called)),
        "AUC": decimal(auc(covid, by_class[:, _COVID])),
        "outside healthy called COVID-19": percent(miscalled),
    }


def _probabilities(folder: Path, cases: Sequence[Case]) -> Array:
    pixels = prepared(cases)["pixels"]
    everywhere = np.ones((len(pixels), 32, 32), np.float32)  # the papers' models take no notice of the lungs
    return softmax(of_run(folder).outputs(pixels, everywhere)["logits"])
