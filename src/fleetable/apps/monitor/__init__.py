"""A judge on a sample of production output, day by day."""
