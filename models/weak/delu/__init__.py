"""DELU (Chen, Gao, Yang and Xu, ECCV 2022): CO2-Net with two evidential losses."""
