"""Many fits at once: cross-validation and search, on one device or on a cluster."""

from hebelnet.selection.cross_validation import CrossValidation, cross_validate
from hebelnet.selection.searching import Search, search
from hebelnet.selection.space import Range
from hebelnet.selection.trials import Trial

__all__ = ["CrossValidation", "Range", "Search", "Trial", "cross_validate", "search"]
