"""Each module here has a function ``samples()``, and is found without being listed."""
