"""Where a provider's calls go and how they are signed. What they say is the business of `protocols`."""
