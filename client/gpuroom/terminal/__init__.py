"""Print to the terminal. This file imports nothing, because `pick` must not wait for rich."""
