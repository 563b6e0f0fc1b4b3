"""The meaning of an array's axes, and the layouts in which other tools save CSI."""
