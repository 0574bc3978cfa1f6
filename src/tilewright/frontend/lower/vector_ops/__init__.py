"""The parts of `vectors.py`: how each vector op is written on vectors of one dimension."""
