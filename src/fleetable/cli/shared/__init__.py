"""Commands share these flags, printers and progress displays. No module here is a command."""
