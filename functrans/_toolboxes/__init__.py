"""What stands in for SciPy's solvers, splines, filters and sparse matrices on traced values.

Each module is named after the one that it covers, and has its signatures. There are three ways:

- Plain NumPy, where that will do. The loops in ``staged`` are compiled as a user's own are.
- SciPy's compiled kernel, as an op with rules.
- SciPy's own iteration on a compiled callback (``driving``), where another algorithm might end at
  another solution.

No solver is differentiated through its iterations. See ``_structure/implicit.py``.
"""
