"""The settings that ship. Each has a template of its name."""
