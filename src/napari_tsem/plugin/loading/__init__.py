"""Loading a subject: opening files, selecting input layers, and restoring a saved result."""
