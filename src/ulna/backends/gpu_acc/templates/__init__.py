"""The schedules for each kind of kernel, and the code that each writes."""
