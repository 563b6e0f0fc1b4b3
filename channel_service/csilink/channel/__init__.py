"""The channel service: reports over the uplink."""
