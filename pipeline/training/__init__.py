"""Trains any method on labelled videos, and applies the trained detector.

A run goes through these modules in order: `supervision` takes from the labels what the method can
use (`mixed_examples` does, for a method that takes any mix), `fitting` trains a `Detector` on it
with the `trainer`, `validation` chooses its checkpoint, `thresholds` sets those, and `experiment`
predicts and scores the other videos.
"""
