"""Readers turn a user's model into a Graph and, on demand, a Program."""
