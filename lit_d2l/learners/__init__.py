"""From a recipe, splits and trials to curves, held-out predictions and models."""
