"""Carrying out a spec: the output folder, and the steps that fill it."""
