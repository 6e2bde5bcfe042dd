"""The door from Python to the code that the command runs: estimators in scikit-learn's manner."""
