"""One interpreter a file, and the boundary at which arguments come in and results go out."""
