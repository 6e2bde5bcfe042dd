"""What compiled code stands on: the compiler's settings, vector instructions and threads."""
