"""Damages the suite's own small models, and checks that each gives an answer or a `ulna.Error`.

python -m tests.fuzz --cases 100000 --jobs 2      # the long run
python -m tests.fuzz --first 1234 --cases 1       # one case again, with its traceback
"""
