"""Errors, files, fingerprints, logs and jobs: what every stage needs, written once."""
