"""Journalled work under a budget, which is the only way to call a model."""
