"""Traced values that carry more than numbers: the labels of pandas, or the mask of ``np.ma``."""
