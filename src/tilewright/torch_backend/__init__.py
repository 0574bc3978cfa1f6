"""The backend behind `torch.compile(model, backend="tilewright")`."""

from tilewright.torch_backend.dynamo import backend

__all__ = ["backend"]
