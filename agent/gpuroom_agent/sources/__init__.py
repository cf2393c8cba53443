"""Where readings come from: this machine's driver, a log, or a simulation."""
