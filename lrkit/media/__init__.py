"""Decoding, face tracks and mouth crops."""
