"""ONNX models become IR.

| File | Holds |
|---|---|
| `files` | Loading a model and its weights |
| `interface` | Its inputs, outputs and metadata, as they are stored with the code |
| `graphs`, `nodes` | The walk over graphs and functions; how a node's operands reach its rule |
| `order`, `strings` | The nodes that run; numbers in place of strings and dictionaries |
| `values`, `folding` | What is known before the program runs, such as shapes, and the ops on it |
| `decisions` | Numbers that decide ranks, taken from an example call |
| `broadcasting` | ONNX's rule that a dynamic size stretches when it turns out to be 1 |
| `rules/` | Each op, as calls of the tensor library |
"""

from tilewright.importers.onnx.graphs import read

__all__ = ["read"]
