"""Writing a plan as a file that a runtime or a toolchain takes, and checking that file."""

NOT_WRITTEN = "Nothing was written."  # every failed check says so
