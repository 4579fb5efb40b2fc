"""The engine that fits an index, its smoothers and starts, and the record of a fit."""
