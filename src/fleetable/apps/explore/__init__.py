"""Agents look for a better arm, and the best is confirmed on the holdout."""
