"""A lead and its workers answer a question in a report with checked citations."""
