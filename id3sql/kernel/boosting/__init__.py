"""The compiled loops of gradient boosting.

Gradients and hessians are rounded to fixed point, so every sum is an integer. Histograms then subtract
exactly, and no model depends on the order of the rows, on their partitioning or on the threads.
"""
