"""Wire types, units, and all decision logic as pure functions. No I/O and no clock. Not a public API."""

__version__ = "0.1.0"
