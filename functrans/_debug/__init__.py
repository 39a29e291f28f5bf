"""The invariant checks. Memory is checked at the kernels, and metadata everywhere above."""
