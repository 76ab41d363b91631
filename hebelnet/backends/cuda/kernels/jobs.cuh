// Everything that a generated kernel may use, in the order to read it.

#include <ptx.cuh>
#include <hopper.cuh>
#include <arrays.cuh>
#include <random.cuh>
#include <epilogue.cuh>
#include <map.cuh>
#include <sparse.cuh>
#include <precisions.cuh>
#include <loaders.cuh>
#include <mma.cuh>
#include <product.cuh>
#include <resident.cuh>
#include <fragments.cuh>
#include <fused_loads.cuh>
#include <fused.cuh>
#include <fused_sums.cuh>
