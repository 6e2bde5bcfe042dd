"""The YAML file that describes an experiment."""
