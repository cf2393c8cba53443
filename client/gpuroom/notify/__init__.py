"""`--notify`: messages to a job's owner, sent from their own machine."""
