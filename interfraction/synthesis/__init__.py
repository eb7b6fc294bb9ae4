"""A synthetic CT is made from a CBCT here, with the deformed planning CT or with a cycleGAN."""
