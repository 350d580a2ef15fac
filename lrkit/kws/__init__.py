"""Keyword spotting: the zero-shot network, its training, the search and its evaluation."""
