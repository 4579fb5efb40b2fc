"""Response reduction: the span of the mean of many responses, from the moments of (f(X), Y)."""
