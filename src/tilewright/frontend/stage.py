"""The input stage: from any valid program to the core form of docs/stages.md."""

from tilewright.frontend.bindings import BindingsToArguments
from tilewright.frontend.checks.insert import InsertChecks
from tilewright.frontend.checks.prune import PruneChecks
from tilewright.frontend.core import RequireCoreForm
from tilewright.frontend.generalize import Generalize
from tilewright.frontend.inline import Inline
from tilewright.frontend.lower.affine import LowerAffineControl
from tilewright.frontend.lower.arithmetic import ExpandArithmetic
from tilewright.frontend.lower.attention import LowerAttention
from tilewright.frontend.lower.branches import StructureBranches
from tilewright.frontend.lower.complex import LowerComplex
from tilewright.frontend.lower.elementwise import ElementwiseToGeneric
from tilewright.frontend.lower.expectations import AssertExpectations
from tilewright.frontend.lower.fft import LowerFfts
from tilewright.frontend.lower.flow import LowerFlow
from tilewright.frontend.lower.gather import LowerGathers
from tilewright.frontend.lower.loops import LowerLoops
from tilewright.frontend.lower.memrefs import LowerMemrefs
from tilewright.frontend.lower.odd_integers import WidenOddIntegers
from tilewright.frontend.lower.packing import LowerPacking
from tilewright.frontend.lower.reshapes import LowerReshapes
from tilewright.frontend.lower.scan import LowerScans
from tilewright.frontend.lower.scatter import LowerScatters
from tilewright.frontend.lower.softmax import DecomposeSoftmax
from tilewright.frontend.lower.sort import LowerSorts
from tilewright.frontend.lower.state import LowerGlobals
from tilewright.frontend.lower.tensors import LowerTensors
from tilewright.frontend.ranks import ResolveRanks
from tilewright.frontend.signatures import RecordSignatures
from tilewright.frontend.storage import MakeSignless, StoreAsIntegers
from tilewright.ir.passes import Pass


def passes() -> list[Pass]:
    return [
        # Functions: what callers see is fixed before any type changes.
        BindingsToArguments(),
        RecordSignatures(),
        AssertExpectations(),
        StructureBranches(),
        Inline(),
        ResolveRanks(),
        MakeSignless(),
        # These make ops that are checked like the user's own.
        LowerAffineControl(),
        LowerLoops(),
        LowerFlow(),
        LowerMemrefs(),
        Generalize(),
        ElementwiseToGeneric(),
        # Only scalars are computed on by now. After these, all have types that the targets know.
        ExpandArithmetic(),
        LowerComplex(),
        WidenOddIntegers(),
        StoreAsIntegers(),
        LowerGlobals(),
        InsertChecks(),
        # These check the ops they replace, and what they make is in bounds by construction.
        LowerTensors(),
        LowerReshapes(),
        LowerPacking(),
        DecomposeSoftmax(),
        LowerAttention(),
        LowerScans(),
        LowerGathers(),
        LowerScatters(),
        LowerFfts(),
        LowerSorts(),
        PruneChecks(),
        RequireCoreForm(),
    ]
