"""Tilewright on the PyTorch model that a case's ONNX file was exported from."""

from collections.abc import Iterator

import numpy as np
import torch
from harness.cases import Case
from suites import models

import tilewright
from sides import Way


def ways(case: Case, inputs: list[np.ndarray]) -> Iterator[Way]:
    model, x = models.load(case.name.rpartition("_")[0])
    yield Way("compiled", tilewright.compile(torch.export.export(model, (x,))).main, tuple(inputs))
