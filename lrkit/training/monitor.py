"""A run's history, for people: TensorBoard events, a plot and a JSON file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from lrkit.core.files import atomic, write_json

History = Sequence[Mapping[str, float]]


class Monitor:
    def __init__(self, directory: Path, first_epoch: int):
        from torch.utils.tensorboard import SummaryWriter

        self._directory = directory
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
            plot_curves(self._directory / "curves.png", history)


def plot_curves(path: Path, history: History) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    parts = dict.fromkeys(name for row in history for name in row if name.startswith("train/"))
    panels = {"Training losses": [*parts], "Dev loss": ["dev/loss"], "Dev error (%)": ["dev/error"]}
    for axes, (title, names) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for name in names:
            points = [(row["epoch"], row[name]) for row in history if name in row]
            axes.plot(*zip(*points, strict=True), marker=".", label=name.partition("/")[2])
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    with atomic(path) as temporary:
        figure.savefig(temporary, format="png", dpi=100)
