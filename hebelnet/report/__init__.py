"""A run as one HTML page that needs no script, no other file and no network."""

from hebelnet.report.page import write_report

__all__ = ["write_report"]
