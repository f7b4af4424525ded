"""A study as its files define it: the settings, the arms, the data and the lock."""
