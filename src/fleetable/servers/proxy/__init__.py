"""The gate's policy in front of any MCP server, for agents that run elsewhere."""
