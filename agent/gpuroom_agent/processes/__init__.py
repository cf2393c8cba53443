"""Find out who owns a process, and what it runs."""
