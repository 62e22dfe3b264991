"""What `effort="thorough"` does to a chosen plan: its layers are rounded again, in turn."""
