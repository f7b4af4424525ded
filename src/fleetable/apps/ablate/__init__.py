"""Ablation finds the sections of a system prompt that can go."""
