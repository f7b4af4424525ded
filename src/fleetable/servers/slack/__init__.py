"""The coworker in Slack."""
