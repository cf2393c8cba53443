"""Alert delivery. An alert's changes are saved first. Each recipient is then told what it does not know yet."""
