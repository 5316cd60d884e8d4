// Functions of one kind share their parameters, and the support declares routines that a program may not hold.
// Under nvcc the text may be part of another compiler's file, whose warnings stay as they are.
#ifndef __CUDACC__
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif
