"""The framework-free graph that every reader produces and every later stage reads."""
