"""Op declarations, the dispatcher, levels, pytrees and errors."""
