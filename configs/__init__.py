"""Settings, their validation, and how the program talks to its user."""
