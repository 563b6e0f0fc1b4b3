"""The enhanced Type II codebook of Release 16."""
