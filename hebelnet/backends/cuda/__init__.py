"""The GPU back end. Only `api` and runtime/ need a GPU.

ops.py takes an op list through these stages:

fusing       schedule/products.py    A map becomes a product's epilogue. An operand is copied if
                                     its type or layout will not do.
full fusion  schedule/fused/         One kernel for all that works row by row; kernels/fused*.cuh.
slicing      schedule/long_sums.py   A sum of 2,048 terms or more is shared by the whole card.
tiling       schedule/tiles.py       A cost model cuts a product into blocks. Where tiles are few,
                                     K is split among warps, and among the blocks of a cluster.
lowering     codegen/lowering.py     Each op becomes a job: a C struct that does one block's part.
scheduling   schedule/launch_groups.py, or for the resident engine resident.py and clusters.py.
running      runtime/, kernels/      kernels/jobs.cuh lists the files in the order to read them.

Launches overlap: a kernel sets itself up while the one before it ends, and waits only before it
reads. A product goes to cuBLAS if it is large; see `Products._suits_cublas`.
"""
