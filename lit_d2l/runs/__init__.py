"""The run folder: claiming and resuming it, its model file, and trust."""
