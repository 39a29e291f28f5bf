"""Index grids, `r_` and `c_`."""
