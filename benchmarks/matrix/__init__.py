"""One matrix, built by gpukiln, by stock tools, by tuned tools and by the bare compilers."""
