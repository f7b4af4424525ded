"""Calls through a vendor's batch endpoint, which answers within a day and at half the price."""
