"""This MCP server lets coding agents work on a study."""
