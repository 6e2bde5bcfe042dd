"""Learning the weights: one loop, and one file for each method."""
