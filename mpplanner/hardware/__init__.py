"""Target descriptions, and what a target and the user's rules allow for a graph."""
