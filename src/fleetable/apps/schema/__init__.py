"""The JSON Schema of the settings files, made from the classes that load them."""
