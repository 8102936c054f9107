"""Training data, network, recipe and scores of the land-cover stream."""
