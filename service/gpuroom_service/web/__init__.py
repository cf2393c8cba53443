"""The HTTP side: routes, who may use them, and the built-in page."""
