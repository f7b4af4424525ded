"""Forks: a recorded trial goes on from one of its turns, several times over, with or without a change."""
