"""From a Python function to the IR, and to the guards that say when that IR still holds."""
