"""The code that is specific to one GPU vendor."""
