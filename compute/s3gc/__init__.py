"""S3GC's training. Start at `equations.py`, which has the paper's encoder (Eq. 2) and loss (Eq. 6).

walks, walk_steps   the random walks of Eq. 4 and 5
schedule            what is trained, on which walks and for how long
step, engines       Algorithm 1 in torch, for a GPU and for Eq. 6 as written
fused*              the same in Numba, for a CPU; `equations.py` is their test
"""
