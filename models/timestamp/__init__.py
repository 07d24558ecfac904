"""Action recognition from single timestamps (Moltisanti, Fidler and Damen, CVPR 2019).

Each click has a plateau (centre, half-width, steepness), in the paper's frames of 1/30 s
whatever the rate of the rows. A frame's features are those of the row that holds it.
"""
