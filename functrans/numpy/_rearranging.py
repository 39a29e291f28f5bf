"""Functions that repeat, pad, insert and delete."""
