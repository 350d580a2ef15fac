"""From a video of any length, or a live source, to timed words."""
