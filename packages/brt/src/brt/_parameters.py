"""A kernel's parameter types, as the compiler reports them, and arguments checked and packed to match."""

import ctypes
import operator
import re
import struct
from dataclasses import dataclass
from typing import Any

import torch

# Appended to every source. The symbol of `brt_signature<...>` then spells out one code per parameter:
# 10000 for a pointer, plus 100 times its kind, plus the size of a number. Kind 0 is any other type.
PROBE = """
template <class T> struct brt_code { static const int value = 0; };
template <class T> struct brt_code<const T> : brt_code<T> {};
template <class T> struct brt_code<T*> {
  static const int value = 10000 + (brt_code<T>::value < 10000 ? brt_code<T>::value : 0);
};
#define BRT_CODE(T, KIND) template <> struct brt_code<T> { static const int value = 100 * KIND + sizeof(T); };
BRT_CODE(signed char, 1) BRT_CODE(short, 1) BRT_CODE(int, 1) BRT_CODE(long, 1) BRT_CODE(long long, 1)
BRT_CODE(unsigned char, 2) BRT_CODE(unsigned short, 2) BRT_CODE(unsigned, 2) BRT_CODE(unsigned long, 2)
BRT_CODE(unsigned long long, 2) BRT_CODE(float, 3) BRT_CODE(double, 3) BRT_CODE(bool, 4)
template <int... Codes> struct brt_codes {};
template <class... Ts> __device__ brt_codes<brt_code<Ts>::value...> brt_describe(void (*)(Ts...));
template <class Codes> __global__ void brt_signature() {}
"""

# By code: the dtype, and its letter in `struct`.
_NUMBERS = {
    101: (torch.int8, "b"),
    102: (torch.int16, "h"),
    104: (torch.int32, "i"),
    108: (torch.int64, "q"),
    201: (torch.uint8, "B"),
    202: (torch.uint16, "H"),
    204: (torch.uint32, "I"),
    208: (torch.uint64, "Q"),
    304: (torch.float32, "f"),
    308: (torch.float64, "d"),
    401: (torch.bool, "?"),
}


@dataclass(frozen=True)
class Parameter:
    """A pointer, to `dtype` or to anything if that is None, or else a number of `dtype`."""

    is_pointer: bool
    dtype: torch.dtype | None
    letter: str

    def pack(self, value: Any, device: torch.device) -> int:
        """The value's bytes as one 64-bit word."""
        if self.is_pointer:
            return 0 if value is None else self._address(value, device)
        if isinstance(value, torch.Tensor):
            raise ValueError(f"expected a number of {self.dtype}, not a tensor")
        try:
            packed = struct.pack(f"<{self.letter}", operator.index(value) if self.letter == "?" else value)
        except (struct.error, OverflowError, TypeError) as error:
            raise ValueError(f"{value!r} is not a number of {self.dtype}") from error
        return ctypes.c_int64(int.from_bytes(packed, "little")).value

    def _address(self, value: object, device: torch.device) -> int:
        if not isinstance(value, torch.Tensor):
            raise ValueError(f"expected a tensor or None, not {type(value).__name__}")
        if value.device != device:
            raise ValueError(f"expected a tensor on {device}, not {value.device}")
        if self.dtype not in (None, value.dtype):
            raise ValueError(f"expected a tensor of {self.dtype}, not {value.dtype}")
        if not value.is_contiguous():
            raise ValueError("expected a contiguous tensor")
        return value.data_ptr()


def probe_for(name: str) -> str:
    return f"brt_signature<decltype(brt_describe(&{name}))>"


def parse(probe_symbol: str) -> tuple[Parameter, ...]:
    """The parameters that the symbol of `probe_for(name)` spells out."""
    parameters = []
    for position, code in enumerate(re.findall(r"Li(\d+)E", probe_symbol), start=1):
        pointer, number = divmod(int(code), 10000)
        if not pointer and not number:
            raise ValueError(f"parameter {position} must be a pointer, an integer, a float, a double or a bool")
        dtype, letter = _NUMBERS.get(number, (None, ""))
        parameters.append(Parameter(bool(pointer), dtype, letter))
    return tuple(parameters)
