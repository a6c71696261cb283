"""The public functions, and the scikit-learn wrappers."""
