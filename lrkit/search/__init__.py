"""Greedy, CTC prefix and joint CTC/attention search."""
