"""A funnel's results are read from its journal. Nothing here runs a stage or any of the user's code."""
