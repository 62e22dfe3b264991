"""Counting: bytes, cuts, arenas and bit operations. Imports no framework."""
