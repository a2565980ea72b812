"""From a path or a frame to columns by role."""
