"""Channel models. Each divides a `Scenario` into tasks and computes one batch of CSI for each task."""
