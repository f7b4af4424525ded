"""τ-bench's airline tasks, with the conversations that its authors recorded of GPT-4o as the model.

These need a checkout of github.com/sierra-research/tau-bench, installed with `pip install -e`. Take commit 7362a17,
which published the conversations: later ones rename a field of the database, and so give other results.
"""
