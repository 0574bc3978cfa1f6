"""Random programs, run on a target and on the reference interpreter. See docs/testing.md."""
