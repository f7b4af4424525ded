"""One package for each job that fleetable does. Each can be called from Python."""
