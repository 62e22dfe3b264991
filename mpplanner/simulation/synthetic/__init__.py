"""Samples that are made up from what a model holds."""
