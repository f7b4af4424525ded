"""Simulated settings for groups of agents."""
