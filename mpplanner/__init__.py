"""Fit a trained neural network onto an edge chip."""
