"""Settings. In order of priority: flags, environment, --config FILE, the user's config file, the system's file."""
