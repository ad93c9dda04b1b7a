"""Makes the enums of types.pxd into Python classes."""
