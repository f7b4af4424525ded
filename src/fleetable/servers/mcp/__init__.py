"""A study as an MCP server, for coding agents."""
