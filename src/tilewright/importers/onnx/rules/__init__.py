"""Each op as calls of the tensor library; `nodes` explains the rules. Importing a file adds its rules."""

from tilewright.importers.onnx.rules import (  # noqa: F401
    attention,
    control,
    detection,
    elementwise,
    indexing,
    loops,
    microsoft,
    normalization,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    signals,
    tabular,
    trees,
    windows,
)

UNSHARED = frozenset({"Constant", *random.OPS})
"""Two such nodes are never taken for one, however alike. Comparing constants would only waste time."""

TABULATED = frozenset(f"ai.onnx.ml.TreeEnsemble{kind}" for kind in ("", "Classifier", "Regressor"))
"""These get their lists as protobuf holds them, since NumPy reads millions of entries quicker from there."""
