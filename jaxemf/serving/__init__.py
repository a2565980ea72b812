"""A trained model in use: lists, predictions, explanations and the saved file."""
