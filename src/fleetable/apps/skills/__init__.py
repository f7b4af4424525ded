"""Making a skill from a solved trial, and testing that requests reach it."""
