"""What the linear-combination codebooks share: beam selection, coefficient fitting and quantisation.

A sample is one subband of one slot, and a row is one of the L beams on one polarisation. A layer's precoder
on its beams is [row, sample]. Its coefficients are [component, tap], where component Q·row + τ is a row on
one of its Q Doppler basis vectors. Equivalently they are [row, atom], where atom N3·τ + tap is a basis vector
over the samples. With one slot, Q = 1: samples are subbands, components are rows and atoms are taps.
"""
