"""Tasks that were written for Inspect, run as they are. Only `settings` can be imported without Inspect."""
