"""The day's scan is contoured here, by propagating the plan's structures or by a network."""
