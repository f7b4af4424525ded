"""A scan runs detectors over a study's trials, or over logs that were made elsewhere."""
