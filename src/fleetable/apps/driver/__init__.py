"""A study that an agent drives, within the limits that its owner set."""
