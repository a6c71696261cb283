"""The search for good settings: its space, its proposals, its record, and the loop over them."""
