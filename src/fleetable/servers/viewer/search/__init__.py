"""Search finds the steps that hold a text, by an index that the viewer keeps beside the journal."""
