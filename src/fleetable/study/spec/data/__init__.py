"""A study's data set, as items."""
