"""The `mpplanner` command."""
