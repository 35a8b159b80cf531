"""Brain masks: detection of the scan type, and brain extraction."""
