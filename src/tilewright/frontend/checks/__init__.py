"""Run-time checks: where they go, what they say, and which can be left out."""
