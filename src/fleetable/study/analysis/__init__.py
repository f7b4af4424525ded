"""From the journal to a verdict: `evidence` decides which trials count, and `compare` and `gate` read it."""
