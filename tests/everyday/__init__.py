"""Random programs as people write them, through ONNX and `torch.compile`. See docs/testing.md."""
