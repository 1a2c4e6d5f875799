"""Fill Numba's cache, so that a node's workers do not each compile the kernels during their first shard."""

import prep

for kernel in (prep.Images(), prep.Episodes(), prep.Points()):
    kernel.warm_up()
