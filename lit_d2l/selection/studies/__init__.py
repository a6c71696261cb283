"""Studies: how the error depends on capacity, data or a setting. One file for each kind."""
