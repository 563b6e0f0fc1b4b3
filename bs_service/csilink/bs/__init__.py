"""The BS service: reports in, CSI out."""
