"""Wire types, units and every decision as a pure function. No I/O and no clock. Not a public API."""

__version__ = "0.1.0"
