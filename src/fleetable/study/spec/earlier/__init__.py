"""Arms from a study's past, set beside today's in one design, so that the one body of evidence compares them.

An earlier arm keeps all that its agents saw, and so its trials. It takes today's items, scorers and epochs, so that
both sides are measured alike.

- `arms` makes such an arm, and the design that spans versions.
- `versions` reads earlier arms from the journal.
- `commits` reads the study's files as a git commit has them, and `baseline` reads the control from those.
"""
