"""Extraction, the feature store, augmentation and batching."""
