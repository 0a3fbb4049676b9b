"""The loop nest for each kind of kernel."""
