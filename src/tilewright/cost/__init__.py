"""Cost models that both the graph passes and the code generator consult. Nothing here changes the IR."""
