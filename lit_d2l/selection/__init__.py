"""Cross-validation, search and studies."""
