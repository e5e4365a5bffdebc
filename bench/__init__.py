"""Spillway and its peers side by side, against this machine's ceilings."""
