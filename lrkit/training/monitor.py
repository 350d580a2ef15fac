"""A run's history, for people: TensorBoard events, a plot and a JSON file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lrkit.core.files import atomic, write_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

History = Sequence[Mapping[str, float]]


class Monitor:
    def __init__(self, directory: Path, first_epoch: int, history: History):
        from torch.utils.tensorboard import SummaryWriter

        self._directory = directory
        if history:  # a run may have been killed between its checkpoint and its record
            write_json(directory / "history.json", history)
        self._events = SummaryWriter(directory / "tensorboard", purge_step=first_epoch)

    def record(self, history: History) -> None:
        for name, value in history[-1].items():
            if name != "epoch":
                self._events.add_scalar(name, value, history[-1]["epoch"])
        self._events.flush()
        write_json(self._directory / "history.json", history)

    def close(self, history: History) -> None:
        self._events.close()
        if history:
            with atomic(self._directory / "curves.png") as temporary:
                draw_curves(history).savefig(temporary, format="png", dpi=100)


def draw_curves(history: History) -> Figure:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.2), layout="constrained")
    parts = dict.fromkeys(name for row in history for name in row if name.startswith("train/"))
    panels = {"Training losses": [*parts], "Dev loss": ["dev/loss"], "Dev error (%)": ["dev/error"]}
    panels["Learning rate"] = ["rate"]
    for axes, (title, names) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for name in names:
            points = [(row["epoch"], row[name]) for row in history if name in row]
            axes.plot(*zip(*points, strict=True), marker=".", label=name.partition("/")[2])
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    return figure
