"""Each module here builds one page, or a few that belong together."""
