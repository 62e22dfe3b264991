"""Writing a plan as a file that a runtime or a toolchain takes, and checking that file."""
