import platform

import numpy as np
import pytest

# The first x86-64 has no fused multiply-add, no rounding instructions and no f16 conversions.
CPUS = ["host", "x86-64"] if platform.machine() in ("x86_64", "AMD64") else ["host"]


@pytest.fixture(scope="module", params=CPUS)
def cpu(request):
    return request.param


@pytest.fixture(autouse=True)
def quiet_floats():
    with np.errstate(all="ignore"):
        yield
