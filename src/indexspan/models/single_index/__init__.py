"""Single-index models: the search for the index, its inference and the estimators."""
