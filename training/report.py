"""One picture of a run: its curves and its confusion matrix."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from training.tally import EpochResult

MOST_NAMED_CLASSES = 30


def draw_report(
    results: Sequence[EpochResult], confusion: Tensor, classes: Sequence[str], file: Path
) -> None:
    """Draw the losses, the accuracy and the confusion matrix side by side in `file`."""
    # matplotlib is imported here, as only the main process draws.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(15, 5), layout="constrained")
    loss, accuracy, matrix = figure.subplots(1, 3)
    epochs = [result.epoch for result in results]
    for axes, names in ((loss, ["train_loss", "val_loss"]), (accuracy, ["val_accuracy"])):
        for name in names:
            axes.plot(epochs, [result.metrics[name] for result in results], "o-", label=name)
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        axes.legend()

    counts = confusion.numpy()
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    matrix.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    matrix.set(xlabel="predicted class", ylabel="true class")
    if len(classes) <= MOST_NAMED_CLASSES:
        positions = range(len(classes))
        matrix.set_xticks(positions, classes, rotation=60, ha="right", parse_math=False)
        matrix.set_yticks(positions, classes, parse_math=False)
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.5 else "black"
            matrix.text(
                column, row, counts[row, column], ha="center", va="center", color=colour, size=7
            )
    figure.savefig(file, dpi=100)
