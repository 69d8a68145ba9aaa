"""tm.jit: a traced function, as one native call."""
