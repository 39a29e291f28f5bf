"""Complex arithmetic as real arithmetic, so that the rest of the backend knows no complex numbers.

``rewrite`` is the pass. It keeps each complex array as two real ones, and takes the formula for
each pointwise op from ``arithmetic`` and ``functions``, which are written with ``reals``.
Complex memory is left only where NumPy sees it, and ``interleaved`` reads and writes that.
"""
