"""``scipy.special``'s names."""
