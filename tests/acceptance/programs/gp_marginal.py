"""Statistics: Gaussian-process negative log marginal likelihood with a gamma prior."""

import numpy as np
from numpy.random import default_rng
from scipy.linalg import cho_solve, cholesky
from scipy.special import gammaln

X = default_rng(1).uniform(-2, 2, size=(20, 2))
Y = np.sin(X[:, 0]) * np.cos(X[:, 1]) + 0.1 * default_rng(2).standard_normal(20)


def kernel(A, B, lengths, amplitude):
    d = (A[:, None, :] - B[None, :, :]) / lengths
    return amplitude**2 * np.exp(-0.5 * np.einsum("ijk,ijk->ij", d, d))


def loss(x):
    theta = np.exp(np.asarray(x, dtype=float))
    lengths, amplitude, noise, shape = theta[:2], theta[2], theta[3], theta[4]
    K = kernel(X, X, lengths, amplitude)
    K[np.diag_indices_from(K)] += noise**2
    L = cholesky(K, lower=True)
    alpha = cho_solve((L, True), Y)
    nll = 0.5 * Y @ alpha + np.log(np.diag(L)).sum() + 0.5 * len(Y) * np.log(2 * np.pi)
    log_prior = np.sum((shape - 1) * np.log(lengths) - lengths - gammaln(shape))
    return nll - log_prior


def example():
    return np.array([0.0, 0.2, 0.0, -1.5, 0.7]) + 0.1 * default_rng(0).standard_normal(5)
