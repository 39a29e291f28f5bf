"""`einsum`."""
