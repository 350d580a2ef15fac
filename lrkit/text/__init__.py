"""Normalisation, tokens and grammars."""
