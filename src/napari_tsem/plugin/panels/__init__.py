"""The widget's tabs, its footer, and the bar for reviewing a batch."""
