"""Stateful environments, whose tools an agent works with: the base class, its settings, and the browser."""
