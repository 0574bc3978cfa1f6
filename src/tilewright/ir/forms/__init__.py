"""IR in other forms: as text to read, as plain data to send, and as a key to compare."""
