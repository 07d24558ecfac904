"""Finds events from words or from a few examples, with no training. It needs only NumPy.

A query becomes a few directions in the space of the rows (`words`, `examples`). One pass over the
rows turns those into curves (`curves`), and the runs that stand out in a query's curve are its
segments (`events`). `search` ties these together. docs/find.md gives the reasons.
"""
