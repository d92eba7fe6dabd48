#include <lz4.h>

extern "C" int compressed_bound(int size) { return LZ4_compressBound(size); }
