"""Work that is handed over: from a request to a pull request."""
