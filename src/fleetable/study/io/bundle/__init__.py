"""A study in one file, to hand over: a zip archive of its files and its journal.

- `layout` says what a bundle holds and where, and which names and sizes it may have.
- `contents` finds the files that a study names, and `hiding` keeps secrets out of them.
- `writing` makes a bundle, and `opening` reads one, which is untrusted input.
"""
