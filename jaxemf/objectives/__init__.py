"""Terms, the losses built from them, and checks of their gradients."""
