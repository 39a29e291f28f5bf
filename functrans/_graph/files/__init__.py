"""Graphs in files. The format is described in docs/saved-graphs.md.

A file that one release wrote must open in every later one, so each name and field here is fixed.
A change takes a new version, and a step that brings older descriptions up to it.
"""
