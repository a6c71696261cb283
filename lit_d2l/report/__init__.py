"""Plots, the HTML page and the diagnosis."""
