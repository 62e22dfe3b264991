"""File formats of runtimes, as readers and writers share them."""
