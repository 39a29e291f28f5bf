"""Compiles a whole nest of loops and branches as one function, which LLVM then optimises.

``control`` is the way in. It walks the nest's programs, ``rules`` turns each op into ``elements``,
and ``code`` writes the instructions. ``stacks`` repeats a factorisation or a sort over a stack,
and ``sharing`` gives the steps of a loop to threads.
"""
