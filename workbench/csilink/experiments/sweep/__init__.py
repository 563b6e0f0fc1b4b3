"""Running the link over a grid of options, and reporting the results."""
