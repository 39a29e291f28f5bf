"""``scipy.linalg``'s names."""
