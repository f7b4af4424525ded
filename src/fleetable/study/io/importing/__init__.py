"""Turning results that people already have into a study."""
