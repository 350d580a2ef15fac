"""`lrkit kws`."""

from lrkit.cli.options import (
    Changes,
    ConfigName,
    Device,
    Overwrite,
    Seed,
    Size,
    command_group,
    read_config,
)
from lrkit.cli.training import Dev, Init, Out, Train

app = command_group("Keyword spotting: find a typed word in silent video.")


@app.command()
def train(
    train: Train,
    dev: Dev,
    out: Out,
    config: ConfigName = "kws",
    init: Init = None,
    size: Size = "paper",
    changes: Changes = None,
    seed: Seed = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Stage 4: train a keyword spotter on the front end of --init."""
    from lrkit.tasks.keyword_spotting import train_spotter
    from lrkit.training.run import Run

    train_spotter(
        read_config(config, size, changes, seed), train, dev, Run(out, device, init, overwrite)
    )
