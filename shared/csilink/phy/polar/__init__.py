"""The polar code of TS 38.212 for uplink control information, and its list decoder."""
