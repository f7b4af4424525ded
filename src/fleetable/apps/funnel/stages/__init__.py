"""Each stage works on candidates with agents, a script or a field, within its own budget."""
