"""One module per corpus, each of which writes data directories."""
