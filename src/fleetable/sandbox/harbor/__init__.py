"""Harbor's tasks on disk, and their containers."""
