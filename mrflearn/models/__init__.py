"""The kinds of model: each turns files into graphs, and labellings into files and scores."""
