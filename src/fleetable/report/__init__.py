"""Results as people read them: the wording of numbers and verdicts, tables, plots and self-contained pages."""
