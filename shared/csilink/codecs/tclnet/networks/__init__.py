"""The lossy networks: TCLNet and its baselines. They share the quantiser and the entropy coders."""
