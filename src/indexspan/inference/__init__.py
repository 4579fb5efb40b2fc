"""Covariances, tests, the bootstrap, marginal effects and the variance function, for every model."""
