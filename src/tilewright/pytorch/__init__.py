"""The backend behind `torch.compile(model, backend="tilewright")`."""

from tilewright.pytorch.dynamo import backend

__all__ = ["backend"]
