"""Configs: from a YAML file to checked objects, and from those to a finished run."""
