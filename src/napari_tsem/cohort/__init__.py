"""Whole studies: listing, running and reviewing many scans."""
