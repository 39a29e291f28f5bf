"""Compiles a program to machine code with LLVM. ``pipeline`` lists the passes, and is the way in.

``lowering`` turns ops into steps, by the ``*_rules`` modules. ``straight`` writes the steps on
small arrays as scalar code. Those on large ones become ``kernels``, which ``fusion`` joins,
``loops`` plans and ``nests`` writes as vector code. ``machine`` compiles it all. ``compiled`` lays
out a table of calls, which ``driver`` walks with the help of ``threads``.
"""
