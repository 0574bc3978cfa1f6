"""The support code that compiled programs call: memory, the thread pool, and the way in from Python.

It is written in the subset of Python that `subset` describes. Python never runs it: `translate` turns
it into LLVM IR, so no C compiler is needed.
"""
