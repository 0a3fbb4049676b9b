"""`python -m ulna` is the `ulna` command."""

import sys

from ulna.cli import main

sys.exit(main())
