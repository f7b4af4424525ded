"""Growing a harness, which moves a model's repeated decisions into code."""
