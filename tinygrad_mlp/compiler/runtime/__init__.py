"""Running generated code: machine code, its memory, and its threads."""
