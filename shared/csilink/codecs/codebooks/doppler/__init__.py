"""The enhanced Type II codebook for predicted PMI, of Release 18."""
