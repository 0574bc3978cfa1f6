"""How far a program may go. Each limit is well above what real models need."""

MAX_NESTING = 64
"""Regions inside regions, and brackets inside an attribute or a type. Passes recurse this deep."""

MAX_RANK = 32

MAX_ELEMENTS = 1 << 40
"""The product of a type's static sizes, so that no byte offset overflows."""

MAX_ALIAS_TEXT = 1 << 20
"""The most characters that an alias may draw from other aliases. A few lines can stand for gigabytes."""
