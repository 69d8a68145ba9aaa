"""From a schedule to LLVM's assembly language, with explicit vectors and constant shapes."""
