"""The viewer, the MCP server, the MCP proxy and the Slack app."""
