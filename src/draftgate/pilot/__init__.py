"""SD-2: train small drafters, and decide whether a larger run would pay."""
