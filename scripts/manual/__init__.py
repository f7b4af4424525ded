"""Makes the generated parts of the manual: the reference, and the site."""
