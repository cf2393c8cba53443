"""Settings. A flag beats the environment, which beats --config FILE, the user's config file and then the system's."""
