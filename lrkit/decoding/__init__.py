"""Running a trained model on a data directory: searching, tuning and word times."""
