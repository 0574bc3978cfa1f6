"""The input stage: from any valid program to the core form of docs/stages.md."""

from tilewright.frontend.elementwise import ElementwiseToGeneric
from tilewright.frontend.generalize import Generalize
from tilewright.frontend.signatures import RecordSignatures
from tilewright.frontend.softmax import DecomposeSoftmax
from tilewright.ir.passes import Pass


def passes() -> list[Pass]:
    return [RecordSignatures(), Generalize(), ElementwiseToGeneric(), DecomposeSoftmax()]
