"""Thirty kernels, each in plain NumPy, in Numba and in JAX. `wide.py` times them.

The NumPy version is what a researcher would write, and functrans gets it unedited. The others keep
its algorithm, but are free to change the layout, the order of loops and what is stored. All work in
double precision without fast-math, return one real array, and leave their arguments as they were.
"""

from . import (
    dense,
    dynamic_programming,
    factorisations,
    fractals,
    nbody,
    networks,
    signals,
    sparse,
    stencils,
    weather,
)

FAMILIES = {
    module.__name__.rpartition(".")[2]: module.KERNELS
    for module in (
        stencils,
        dense,
        sparse,
        factorisations,
        dynamic_programming,
        nbody,
        fractals,
        signals,
        weather,
        networks,
    )
}
