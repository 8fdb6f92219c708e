"""A run's life: checking its config, its stages, resuming and tracking."""
