"""Native code for the host, and every call to the operating system or to CPython."""
