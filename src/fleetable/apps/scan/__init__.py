"""Detectors at work on a study's trials, or on logs that were made elsewhere."""
