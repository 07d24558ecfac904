"""Finds events from words or from examples, with no labels and no training.

With the features cached, nothing here imports PyTorch.
"""
