"""The stages that a funnel's candidates pass through."""
