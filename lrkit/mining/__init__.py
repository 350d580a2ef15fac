"""Building a corpus from raw footage."""
