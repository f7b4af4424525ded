"""The files in a knowledge base's folder."""

FILE = "facts.db"
USES = "uses.db"
"""Holds the date on which each fact was last found. It is a file apart, so that a search changes nothing frozen."""
