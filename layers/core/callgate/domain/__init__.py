"""Models and rules. Nothing here does I/O or reads a clock; times are passed in as epoch milliseconds."""
