"""Planning and running a study's trials, on one machine or on a cluster."""
