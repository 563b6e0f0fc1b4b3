"""Training the map format."""
