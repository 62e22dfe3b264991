"""Vendors' compilers, which have the last word on what a model takes on their chips."""
