"""Prediction: minimising a graph's energy at fixed weights."""
