"""Plugs a matrix product of your own, written in C, into a compiled program. Needs a C compiler, `cc`."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tilewright

KERNEL = """
#include <stdint.h>

#define MATRIX(x) float *x, int64_t x##_offset, int64_t x##_rows, int64_t x##_columns, \\
                  int64_t x##_row_stride, int64_t x##_column_stride
#define AT(x, row, column) x[x##_offset + (row) * x##_row_stride + (column) * x##_column_stride]

int64_t calls;

void my_matmul(MATRIX(a), MATRIX(b), MATRIX(c)) {
  calls++;
  for (int64_t m = 0; m < c_rows; m++)
    for (int64_t k = 0; k < a_columns; k++)
      for (int64_t n = 0; n < c_columns; n++)
        AT(c, m, n) += AT(a, m, k) * AT(b, k, n);
}
"""

PROGRAM = """
func.func @main(%a: tensor<3x8x5xf32>, %b: tensor<3x5x7xf32>) -> tensor<3x8x7xf32> {
  %zeros = arith.constant dense<0.0> : tensor<3x8x7xf32>
  %product = linalg.batch_matmul ins(%a, %b : tensor<3x8x5xf32>, tensor<3x5x7xf32>)
                                 outs(%zeros : tensor<3x8x7xf32>) -> tensor<3x8x7xf32>
  return %product : tensor<3x8x7xf32>
}
"""

with tempfile.TemporaryDirectory() as directory:
    path = Path(directory, "kernel.so")
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", path], input=KERNEL, text=True, check=True
    )
    library = ctypes.CDLL(path)

module = tilewright.compile(PROGRAM, microkernels={"tw_matmul_f32_f32_f32": library.my_matmul})

random = np.random.default_rng(0)
a, b = random.random((3, 8, 5), np.float32), random.random((3, 5, 7), np.float32)
np.testing.assert_allclose(module.main(a, b), a @ b, rtol=1e-5)
print(f"right, in {ctypes.c_int64.in_dll(library, 'calls').value} calls to my_matmul")
