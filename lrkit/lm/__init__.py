"""N-gram estimation, and the scorers that bring language into a search."""
