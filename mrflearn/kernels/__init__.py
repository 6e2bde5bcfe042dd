"""What compiled code stands on: the compiler's settings and cache, vectors, and general algorithms."""
