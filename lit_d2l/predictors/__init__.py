"""Trained models, which map raw rows to values."""
