"""ONNX Runtime's Python interface over a `Module`.

`inference` has the session, `conversions` turns feeds into arrays and arrays into results, and `binding` has
what stands in for `OrtValue` and `IOBinding`. None of them imports `onnx`, `onnxruntime` or the compiler.
"""
