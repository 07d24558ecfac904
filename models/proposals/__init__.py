"""BSN++ (Su et al., AAAI 2021), and with its parts switched off, BMN (Lin et al., ICCV 2019).

A window has T steps. Cell (d, i) of a (D, T) map is the proposal from step i to step i + d + 1.
"""
