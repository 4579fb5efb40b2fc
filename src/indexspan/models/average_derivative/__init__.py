"""Weighted average derivatives: a single index without a search."""
