"""What magicgui lacks: tables, message boxes, dialogs and worker threads."""
