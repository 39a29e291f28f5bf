"""``plain_numpy``: reaches the calls that NumPy's protocols never see, and patches nothing global.

``rewrite`` recompiles a user's function so that its calls, operators, subscripts and attributes
pass through a ``Router``, which sends NumPy, SciPy and ``math`` to our versions and follows
everything else into more of the user's code.
"""
