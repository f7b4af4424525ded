"""What tests/test_snippets.py needs to follow the manual."""
