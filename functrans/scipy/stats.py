"""``scipy.stats``'s names."""
