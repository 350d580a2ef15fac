"""Giving a derived data directory the features that its sources have, without copying them."""

from collections.abc import Sequence
from pathlib import Path

from lrkit.core.files import locked
from lrkit.core.log import log
from lrkit.data.tables import read_table
from lrkit.features.shards import read_records


def link_features(sources: Sequence[Path], target: Path) -> None:
    """Hard links, so that either directory can be deleted. Shards never change."""
    names = read_table(target / "utt2spk")
    stores = [store for source in sources for store in source.glob("feats/*/")]
    with locked(target):
        try:
            for store in stores:
                shards = {record.shard for key, record in read_records(store) if key in names}
                files = [path for shard in shards for path in (shard, shard.with_suffix(".index"))]
                for path in [*files, *store.glob("settings.json")]:
                    if not (link := target / "feats" / store.name / path.name).exists():
                        link.parent.mkdir(parents=True, exist_ok=True)
                        link.hardlink_to(path)
        except OSError as error:
            log.warning("%s: cannot link features there (%s); run extract", target, error.strerror)
