"""The report's charts, as PNG data URLs."""

import base64
import io
import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.calibration import calibration_curve
from sklearn.metrics import ConfusionMatrixDisplay, confusion_matrix, roc_curve

from cxr_daemon.inference.manifest import CLASSES
from cxr_daemon.labels.case import NOT_FRONTAL
from cxr_training.data.images import picture_of
from cxr_training.evaluation.measure import Result, scored

BySplit = Mapping[str, Sequence[Result]]


def training_curves(histories: Mapping[str, list[dict[str, float]]]) -> str:
    panels = {"loss": "Training loss (augmented)", "val_loss": "Validation loss"}
    panels |= {"val_auc": "Validation AUC", "val_accuracy": "Validation accuracy"}
    shown = [key for key in panels if any(key in history[0] for history in histories.values())]
    figure, row = _row(len(shown), 3.6, 3)
    for axes, key in zip(row, shown, strict=True):
        for name, history in histories.items():
            axes.plot(range(1, len(history) + 1), [epoch.get(key, math.nan) for epoch in history], ".-", label=name)
        axes.set(title=panels[key], xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    row[0].legend()
    return _url(figure)


def roc_and_calibration(splits: BySplit, threshold: float) -> str:
    figure, (roc, reliability) = _row(2, 5, 4.4)
    for split, results in splits.items():
        abnormal, scores = scored(results)
        if len(set(abnormal)) == 2:
            (line,) = roc.plot(*roc_curve(abnormal, scores)[:2], label=split)
            roc.plot(
                (scores[~abnormal] >= threshold).mean(), (scores[abnormal] >= threshold).mean(), "o", c=line.get_color()
            )
            frequency, score = calibration_curve(abnormal, scores, n_bins=10, strategy="quantile")
            reliability.plot(score, frequency, ".-", label=split)
    roc.set(title="ROC (a dot marks the threshold)", xlabel="1 - specificity", ylabel="sensitivity")
    reliability.set(title="Calibration, by tenths of the images", xlabel="mean score", ylabel="share abnormal")
    for axes in (roc, reliability):
        axes.plot([0, 1], [0, 1], ":", color="grey", label="chance" if axes is roc else "ideal")
        axes.legend()
    return _url(figure)


def confusion_matrices(splits: BySplit) -> str:
    truths = [*CLASSES, NOT_FRONTAL]
    outputs = [*CLASSES[:-1], "not_flagged", "not_analysed"]
    figure, row = _row(len(splits), 5.4, 4.6)
    for axes, (split, results) in zip(row, splits.items(), strict=True):
        matrix = confusion_matrix(
            [truths.index(result.case.label) for result in results],
            [outputs.index(result.verdict.label or result.verdict.outcome) for result in results],
            labels=range(len(truths)),
        )
        ConfusionMatrixDisplay(matrix, display_labels=truths).plot(ax=axes, cmap="Blues", colorbar=False)
        axes.set_xticks(range(len(outputs)), outputs, rotation=30, ha="right")
        axes.set(title=split, xlabel="result", ylabel="label")
    return _url(figure)


def examples(flagged: Sequence[Result]) -> str:
    figure, row = _row(len(flagged), 2.2, 2.7)
    for axes, result in zip(row, flagged, strict=True):
        axes.imshow(picture_of(result.case), cmap="gray", extent=(0, 1, 1, 0))
        for finding in result.verdict.findings:
            for region in finding.regions:
                _outline(axes, region.box, "yellow", "-")
        for lesion in result.case.lesions:
            _outline(axes, lesion[1:], "cyan", "--")
        axes.set_title(f"{result.case.label}\nscore {result.verdict.score:.2f}", fontsize=9)
        axes.set_axis_off()
    return _url(figure)


def _outline(axes: Axes, box: Sequence[float], colour: str, dashes: str) -> None:
    left, top, right, bottom = box
    axes.plot([left, right, right, left, left], [top, top, bottom, bottom, top], dashes, color=colour, linewidth=1)


def _row(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((count * width, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def _url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
