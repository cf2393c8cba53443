"""Answer the commands' questions, from a server or from this node."""
