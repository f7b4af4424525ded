"""The viewer: a local page over the journal."""
