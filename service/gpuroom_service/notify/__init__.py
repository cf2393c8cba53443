"""Alert delivery. Notifications are saved first, then grouped, silenced or sent, and retried until delivered."""
