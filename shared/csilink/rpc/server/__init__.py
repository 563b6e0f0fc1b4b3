"""The gRPC server that hosts each service: queue, workers, health, metrics and logs."""
