"""Derivatives that exploit structure: Laplacians, sparse Jacobians, products and roots."""
