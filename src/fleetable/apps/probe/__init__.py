"""A conformance suite for serving stacks, which tells the server's faults from the model's."""
