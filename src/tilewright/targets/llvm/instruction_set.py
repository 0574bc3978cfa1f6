"""What the translation may know about the processor that it writes for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InstructionSet:
    architecture: str
    vector_bytes: int
    features: frozenset[str] = frozenset()
    """LLVM's names for the extensions."""

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    def has(self, feature: str) -> bool:
        return feature in self.features
