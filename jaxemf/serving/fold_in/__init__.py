"""Rows for new people: the model's own loss, minimized over their rows with all else fixed."""
