"""The precoder codebooks of 5G NR, as baselines: TS 38.214 §5.2.2.2, with the bitstreams of TS 38.212."""
