"""Hebel's `!obj:` configs, translated into ordinary ones that mean the same (see docs/hebel.md)."""

from hebelnet.config.hebel.translation import translate

__all__ = ["translate"]
