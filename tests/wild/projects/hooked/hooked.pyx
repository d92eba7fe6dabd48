# cython: freethreading_compatible=True
cdef extern int scale(float *values, int count, float factor)


def scale_at(size_t address, int count, float factor):
    return scale(<float *> address, count, factor)
