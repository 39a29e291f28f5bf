"""Reaches what NumPy's protocols never see, and patches nothing global.

``rewrite`` turns a function's syntax into calls of ``hooks``, and ``recompiled`` compiles that.
The hooks send NumPy, SciPy and ``math`` to our versions, follow calls into more Python code, and
tell the journal of each write. The rooms above put their versions of functions in ``table``.
"""
