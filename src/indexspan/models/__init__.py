"""The estimators, and what belongs to each alone."""
