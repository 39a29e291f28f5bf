"""Compiles a program to machine code with LLVM.

``lowering`` turns ops into expressions and steps, ``straight`` and ``loops`` write those as LLVM
IR, ``machine`` compiles the IR, and ``compiled`` lays out memory and runs the steps.
"""
