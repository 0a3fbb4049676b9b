"""Times Ulna beside its peers, and holds the rule for agreeing with them, which the whole-model tests share."""
