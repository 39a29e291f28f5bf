"""``numpy.lib.stride_tricks``. The results are views, of traced arrays too."""

from numpy.lib import stride_tricks as _numpys

from functrans.numpy._namespace import traceable as _traceable

__all__ = ["as_strided", "sliding_window_view"]

as_strided = _traceable(_numpys.as_strided, __name__)
sliding_window_view = _traceable(_numpys.sliding_window_view, __name__)
