"""Gives a function's own slope at a point where its code takes a special path.

    def growth(x):
        return 1.0 if x == 0 else np.expm1(x) / x

At 0 the path that is taken has slope 0, and the function has slope 1/2. Nothing on that path can
show it, so a tie such as ``x == 0`` only raises the question, and neighbouring points answer it.

1. ``ties`` says which ops raise it, and ``programs`` looks for those inside loops and branches.
2. ``counting`` counts them during a derivative, for its ``watch``. Under ``jit`` the first trace
   only checks that there are none. If there ever are, it traces again, with the rest in a branch.
3. ``repeats`` makes the call a pure function of its variables, so that effects happen once.
4. ``neighbours`` tries that on either side, and ``limits`` extrapolates its derivative.
5. ``verdict`` keeps the path's slope, unless those limits show it to be wrong.
"""
