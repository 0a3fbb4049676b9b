"""The templates for the Host operators that choose among elements: sorting, and the suppression of boxes."""
