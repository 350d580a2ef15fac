"""Analyses of trained models, as an HTML page and as tables."""
