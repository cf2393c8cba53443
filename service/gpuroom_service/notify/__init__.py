"""Alerts on their way out: saved first, then grouped, silenced or sent, and retried until they arrive."""
