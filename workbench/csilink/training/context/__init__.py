"""Training the context codec."""
