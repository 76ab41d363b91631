"""Running an op list quickly on the CPU, with compiled kernels and threads.

recording.py, ufuncs.py    Replay small work, and prediction, as NumPy calls on arrays made once.
kernels/                   Write each kind of op in LLVM's IR.
compiler.py, target.py     Compile that with llvmlite. Sizes are arguments, so it serves all shapes.
lowering.py                Gives each op its kernel, its arguments and a rough cost.
partition.py, schedule.py  Cut the kernels' results into boxes, and put those into phases of tasks.
native.py, cores.py        Choose the number of threads, and lay out up to 32 steps as a table.
threads.py                 Runs the table. Each thread makes one native call, without Python's lock.

Any thread can claim any task, so one that waits for a core delays no other. A formula with a
function that kernels/elementary.py lacks, such as np.sin, runs in NumPy between two phases, as does
the sorting of sparse rows.
"""
