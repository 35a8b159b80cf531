"""The brain template: its regions, and its warp to a scan."""
