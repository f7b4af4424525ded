"""A software project in a sandbox: how it is set up, and how each checkout gets what the set-up made."""
