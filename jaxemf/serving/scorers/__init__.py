"""What turns trained parameters into a score for any user and item."""
