"""Alignment of hypotheses with references, and the reports made from it."""
