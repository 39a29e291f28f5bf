"""Solvers in plain Python. They are routed and staged as a user's code is, callbacks and all."""
