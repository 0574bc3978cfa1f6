"""Cuts a program into dispatches and plans the memory between them."""
