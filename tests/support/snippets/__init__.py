"""What tests/manual/test_snippets.py needs to follow the manual."""
