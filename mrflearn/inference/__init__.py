"""Prediction: minimising a graph's energy with the weights frozen."""
