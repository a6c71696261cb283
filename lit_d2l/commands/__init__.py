"""One function for each command, and the run folder that they write."""
