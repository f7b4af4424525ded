"""The coworker takes a task, changes code in a sandbox, and follows its pull request until it is merged."""
