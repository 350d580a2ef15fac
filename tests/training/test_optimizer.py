import numpy as np
import pytest
import torch

from lrkit.experiment.settings import TrainSettings
from lrkit.training.optimizer import Schedule


def history(losses):
    return [
        {"epoch": epoch, "steps": 100, "dev/loss": loss, "train/ctc": 1 / epoch}
        for epoch, loss in enumerate(losses, 1)
    ]


def rates(losses, **settings):
    settings, rows = TrainSettings(epochs=len(losses), **settings), history(losses)
    return [Schedule(settings, n + 1, rows[:n]).learning_rate(0.5) for n in range(len(rows))]


@pytest.mark.parametrize("wait", [{"after": 3}, {"after": 300, "unit": "steps"}])
def test_plateaus_cut_the_rate_as_torch_does(wait):
    losses = (np.random.default_rng(0).random(60) + np.linspace(2, 0, 60) ** 2).tolist()
    reference = torch.optim.SGD([torch.zeros(1)], lr=1)
    cutter = torch.optim.lr_scheduler.ReduceLROnPlateau(reference, "min", 0.5, 2, 0, min_lr=0.02)
    expected = []
    for loss in losses:
        expected.append(reference.param_groups[0]["lr"])
        cutter.step(loss)
    optimizer = {"learning_rate": 1, "warmup": 0, "schedule": "plateau"}
    assert rates(losses, optimizer=optimizer | {"plateau": wait | {"floor": 0.02}}) == expected
    assert expected[-1] == 0.02
    assert set(rates(losses, optimizer=optimizer | {"plateau": {"watch": "train"}})) == {1}


@pytest.mark.parametrize(
    ("schedule", "after"),
    [("linear", [0.75, 0.25]), ("cosine", [0.8536, 0.1464]), ("constant", [1, 1])],
)
def test_the_rate_warms_up_and_then_follows_its_schedule(schedule, after):
    optimizer = {"learning_rate": 1, "warmup": 0.5, "schedule": schedule}
    assert rates([1] * 4, optimizer=optimizer) == pytest.approx([0.25, 0.75, *after], abs=1e-4)


def test_patience_starts_after_the_curriculum_and_anew_in_each_phase():
    settings = TrainSettings(
        epochs=20, stop={"after": 2}, curriculum={"share": 0.2}, phases={"a": {}, "b": {}}
    )
    rows, epoch = [], 1
    while epoch <= 20:
        rows.append({"epoch": epoch, "steps": 1, "dev/loss": epoch})
        epoch = Schedule(settings, epoch, rows[:-1]).next_epoch(rows)
    assert [row["epoch"] for row in rows] == [1, 2, 3, 4, 5, 6, 7, 11, 12, 13]


@pytest.mark.parametrize(("epochs", "names"), [(1, "c"), (3, "aac"), (10, "aaaaaaabbc")])
def test_phases_share_any_number_of_epochs(epochs, names):
    phases = {"a": {"share": 7}, "b": {"share": 2}, "off": {"share": 0}, "c": {"share": 1}}
    settings = TrainSettings(epochs=epochs, phases=phases)
    assert "".join(settings.phase_at(epoch)[0] for epoch in range(1, epochs + 1)) == names
