"""Every key of a config, as a JSON Schema for editors and as a page of the manual.

Both come from the signatures that loading a config checks against, and from meanings.toml.
"""

from hebelnet.config.reference.json_schema import json_schema
from hebelnet.config.reference.markdown import markdown

__all__ = ["json_schema", "markdown"]
