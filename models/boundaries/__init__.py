"""UBoCo and SBoCo (Kang, Kim, Kim and Kim, CVPR 2022): event boundaries from self-similarity.

A window has T steps of about a quarter of a second, and a boundary is one of its steps.
"""
