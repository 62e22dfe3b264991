"""Choosing widths: scores, the integer program, repair and measurement."""
