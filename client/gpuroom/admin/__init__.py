"""Host a server, work on its database, and add nodes."""
