"""The UE service: CSI in, reports out."""
