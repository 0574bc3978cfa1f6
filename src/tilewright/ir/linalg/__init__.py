"""Reading and editing a `linalg.generic`: its loops, its body, and the kind of work that it does."""
