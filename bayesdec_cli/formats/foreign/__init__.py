"""Other programs' files, translated to our YAML. That text is then read like any other."""
