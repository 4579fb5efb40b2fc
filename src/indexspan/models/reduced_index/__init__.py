"""Both sides at once: many responses whose mean is a sum of a few single indices."""
