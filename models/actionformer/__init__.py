"""ActionFormer (Zhang, Wu and Li, ECCV 2022): a transformer that detects segments in one pass.

The network builds a pyramid of *levels*, each half as long as the one before. Every *step* of every
level scores the classes, and gives its distances to the start and the end of its action. In this
package S counts the steps of all levels, laid end to end with the finest level first.
"""
