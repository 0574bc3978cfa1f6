"""`--emit=shared`, from a C program."""

import re
import shutil
import subprocess

import pytest
from low_form import DOUBLE

from tilewright import Error
from tilewright.frontend.parse import parse
from tilewright.options import Options
from tilewright.targets.cpu.backend import write_shared_library

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

SOURCE = (
    DOUBLE
    + """
memref.global "private" @total : memref<2xi8> = dense<[10, 20]>
func.func @"free"(%int: i8) -> i8 {
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i8
  %ok = arith.cmpi ne, %int, %zero : i8
  cf.assert %ok, "zero \\22 */ %s"
  %total = memref.get_global @total : memref<2xi8>
  %old = memref.load %total[%c1] : memref<2xi8>
  %new = arith.addi %old, %int : i8
  memref.store %new, %total[%c1] : memref<2xi8>
  return %new : i8
}
func.func @"*/ #error"() { return }
"""
)

PROGRAM = r"""
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "my_model.h"

static void show(void) {
  float x[1000], *y;
  int64_t n;
  for (int i = 0; i < 1000; i++) x[i] = i;
  int status = my_model_main(x, 1000, &y, &n);
  printf("%d %d %g\n", status, (int)n, y[999]);
  fflush(stdout);
  my_model_free(y);
}

int main(void) {
  int8_t total;
  show();
  if (!fork()) return show(), 0;
  wait(0);
  my_model_free_(-3, &total);
  my_model_free_(-3, &total);
  puts(my_model_error(my_model_free_(0, &total)));
  printf("%d %s\n", total, my_model_error(my_model_main(0, -1, 0, 0)));
}
"""


def test_a_c_program_calls_the_library(tmp_path):
    library = tmp_path / "libmy-model.so"
    write_shared_library(parse(SOURCE, name="m.mlir"), Options(threads=3), library)
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(
        ["cc", "-Wall", "-Werror", "main.c", "-L.", "-lmy-model", "-Wl,-rpath,$ORIGIN"],
        cwd=tmp_path,
        check=True,
    )
    lines = subprocess.check_output(tmp_path / "a.out", text=True, timeout=60).splitlines()
    assert lines[:2] == ["0 1000 3996"] * 2
    assert re.fullmatch(r'm.mlir:\d+:3: zero " \*/ %s', lines[2])
    assert lines[3] == "14 a size is negative"
    needed = re.findall(r"NEEDED.*\[(\w+)", subprocess.check_output(["readelf", "-d", library], text=True))
    assert set(needed) <= {"libc", "libpthread", "ld"}


def test_a_missing_linker_leaves_the_old_library(tmp_path, monkeypatch):
    library = tmp_path / "libmodel.so"
    library.write_text("old")
    for linker, message in (
        ("no-such-linker", "needs 'no-such-linker'"),
        ("false", "linking libmodel.so failed"),
    ):
        monkeypatch.setenv("CC", linker)
        with pytest.raises(Error, match=message):
            write_shared_library(parse(DOUBLE), Options(), library)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("libmodel.so", "old")]
