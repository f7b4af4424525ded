"""This server runs the coworker in Slack."""
