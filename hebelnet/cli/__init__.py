"""The commands: thin layers over the Python API, one module each."""
