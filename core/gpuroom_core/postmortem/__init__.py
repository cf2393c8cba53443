"""Explain why a job ended, from its recorded memory, its exit status and its log."""
