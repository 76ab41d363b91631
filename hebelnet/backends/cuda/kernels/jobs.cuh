// Everything that a printed kernel may use, in the order to read it.

#include <ptx.cuh>
#include <hopper.cuh>
#include <arrays.cuh>
#include <random.cuh>
#include <formula.cuh>
#include <map.cuh>
#include <precisions.cuh>
#include <slabs.cuh>
#include <multipliers.cuh>
#include <product.cuh>
#include <resident.cuh>
