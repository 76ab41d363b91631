"""A run as one HTML page that needs no script, no other file and no network."""

from hebelnet.report.curves import Plan
from hebelnet.report.page import write_report

__all__ = ["Plan", "write_report"]
