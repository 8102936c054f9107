"""Scoring bundles on a dataset. No torch is needed."""
