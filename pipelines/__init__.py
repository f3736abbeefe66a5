"""The batch and streaming graphs, and the drivers that run them on one machine."""
